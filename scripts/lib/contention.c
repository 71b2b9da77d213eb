/* Rates where threads share an adapter, or processes a core. Each mode prints one number.
 *
 *   contention threads COUNT     millions of sends a second, of threads that each send between queue pairs of their own
 *   contention verbs|socket      thousands of round trips a second, on one core that a busy process shares
 */
#include "queue-pairs.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>

enum { WORD = 8, BATCH = 16, SENDS = 1 << 22, MOST_THREADS = 64, SECONDS = 2 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static pthread_barrier_t ready;

static void *send_to_self(void *unused)
{
    struct station own = make_station(2 * BATCH, WORD);
    struct ibv_qp *from = create(own, BATCH), *to = create(own, BATCH);
    connect_to(from, to->qp_num);
    connect_to(to, from->qp_num);
    pthread_barrier_wait(&ready);
    for (int sent = 0; sent < SENDS; sent += BATCH) {
        for (int index = 0; index < BATCH; index++)
            post_receive(own, to), post_send(own, from);
        await_completions(own, 2 * BATCH);
    }
    return unused;
}

static double threads(int count)
{
    pthread_t all[MOST_THREADS];
    open_device();
    REQUIRE(count > 0 && count <= MOST_THREADS && !pthread_barrier_init(&ready, NULL, count + 1));
    for (int index = 0; index < count; index++)
        REQUIRE(!pthread_create(&all[index], NULL, send_to_self, NULL));
    pthread_barrier_wait(&ready);
    double start = now();
    for (int index = 0; index < count; index++)
        pthread_join(all[index], NULL);
    return (double)count * SENDS / (now() - start) / 1e6;
}

struct meeting {
    pthread_barrier_t barrier;
    uint32_t numbers[2];
};

/* The child ends with this process. */
static int is_child(void)
{
    pid_t child = fork();
    REQUIRE(child >= 0 && (child || !prctl(PR_SET_PDEATHSIG, SIGKILL)));
    return child == 0;
}

static double round_trips(int uses_verbs)
{
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    int sockets[2];
    REQUIRE(!sched_setaffinity(0, sizeof one, &one) && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    if (is_child())
        for (;;)
            ;
    struct meeting *meeting = make_meeting(sizeof *meeting, 2);
    int echoes = is_child();
    open_device();
    struct station own = make_station(4 * BATCH, WORD);
    struct ibv_qp *qp = create(own, BATCH);
    meeting->numbers[echoes] = qp->qp_num;
    pthread_barrier_wait(&meeting->barrier);
    connect_to(qp, meeting->numbers[!echoes]);
    post_receive(own, qp);
    pthread_barrier_wait(&meeting->barrier);

    long trips = 0;
    double start = now();
    for (char word[WORD] = ""; echoes || now() < start + SECONDS; trips++) {
        int sends = !echoes || trips;
        if (!uses_verbs) {
            REQUIRE(!sends || write(sockets[echoes], word, WORD) == WORD);
            REQUIRE(read(sockets[echoes], word, WORD) == WORD);
            continue;
        }
        if (sends)
            post_send(own, qp);
        while (await_completions(own, 1) != IBV_WC_RECV)
            ;
        post_receive(own, qp);
    }
    return trips / (now() - start) / 1e3;
}

int main(int count, char **arguments)
{
    REQUIRE(count > 1);
    int is_threads = !strcmp(arguments[1], "threads") && count == 3;
    printf("%f\n", is_threads ? threads(atoi(arguments[2])) : round_trips(!strcmp(arguments[1], "verbs")));
}
