/* What softib costs a program in memory. Each mode prints one number.
 *
 *   footprint device             KiB that opening a device adds
 *   footprint queue-pair         bytes that an idle, connected queue pair adds, its one-entry queues included
 *   footprint shared PEERS       KiB of shared memory among 64 processes that each send to PEERS others
 *   footprint bulk PROCESSES     MiB that so many processes use at most, while each sends 64 KiB messages to every other
 *   footprint allocations        calls of the allocator in 100,000 messages
 */
#include "queue-pairs.h"

enum { PROCESSES = 64, QUEUE_PAIRS = 10000, MESSAGES = 100000, WORD = 8, BULK = 64 << 10, BULK_ROUNDS = 20 };

/* With -rdynamic, softib takes this for a leak checker and uses malloc, where its calls can be counted. */
void __lsan_do_leak_check(void) {}

static atomic_long allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { allocations++; return __libc_malloc(size); }
void *calloc(size_t count, size_t size) { allocations++; return __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { allocations++; return __libc_realloc(old, size); }

static long kibibytes(const char *field)
{
    char text[4096] = "", *found;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    REQUIRE(file && fread(text, 1, sizeof text - 1, file) && !fclose(file) && (found = strstr(text, field)));
    return atol(found + strlen(field));
}

struct job {
    int processes, peers, rounds;
    size_t message;
    const char *field;
};

struct meeting {
    pthread_barrier_t barrier;
    uint32_t numbers[PROCESSES][PROCESSES];
    atomic_long kibibytes;
};

/* Each process talks to those within PEERS / 2 places of it, round a circle. It adds the most that it saw itself use. */
static void talk(struct meeting *meeting, int self, struct job job)
{
    struct ibv_qp *qps[PROCESSES] = {0};
    long most = 0;
    open_device();
    struct station own = make_station(2 * PROCESSES, job.message);
    for (int other = 0; other < job.processes; other++) {
        int apart = abs(other - self);
        if (apart && 2 * (apart < job.processes - apart ? apart : job.processes - apart) <= job.peers + job.peers % 2)
            meeting->numbers[self][other] = (qps[other] = create(own, 1))->qp_num;
    }
    pthread_barrier_wait(&meeting->barrier);
    for (int other = 0; other < job.processes; other++)
        if (qps[other])
            connect_to(qps[other], meeting->numbers[other][self]);
    for (int round = 0; round < job.rounds; round++) {
        int count = 0;
        for (int other = 0; other < job.processes; other++)
            if (qps[other])
                post_receive(own, qps[other]);
        pthread_barrier_wait(&meeting->barrier);
        for (int other = 0; other < job.processes; other++)
            if (qps[other])
                post_send(own, qps[other]), count += 2;
        await_completions(own, count);
        /* A page counts for less once its other process has touched it too. */
        pthread_barrier_wait(&meeting->barrier);
        long now = kibibytes(job.field);
        most = now > most ? now : most;
    }
    meeting->kibibytes += most;
    pthread_barrier_wait(&meeting->barrier);
}

static long memory_of(struct job job)
{
    REQUIRE(job.processes > 0 && job.processes <= PROCESSES);
    struct meeting *meeting = make_meeting(sizeof *meeting, job.processes);
    for (int self = 0; self < job.processes; self++)
        if (fork() == 0)
            talk(meeting, self, job), _exit(0);
    for (int status; wait(&status) > 0;)
        REQUIRE(status == 0);
    return meeting->kibibytes;
}

static long device(void)
{
    long before = kibibytes("Rss:");
    open_device();
    make_station(2 * PROCESSES, WORD);
    return kibibytes("Rss:") - before;
}

static long queue_pair(void)
{
    open_device();
    struct station own = make_station(2 * PROCESSES, WORD);
    long before = kibibytes("Rss:");
    for (int count = 0; count < QUEUE_PAIRS; count++) {
        struct ibv_qp *qp = create(own, 1);
        connect_to(qp, qp->qp_num);
    }
    return (kibibytes("Rss:") - before) * 1024 / QUEUE_PAIRS;
}

static long allocations_in_traffic(void)
{
    open_device();
    struct station own = make_station(2, WORD);
    struct ibv_qp *qp = create(own, 1);
    connect_to(qp, qp->qp_num);
    for (int count = -1000; count < MESSAGES; count++) {
        if (count == 0)
            allocations = 0;
        post_receive(own, qp);
        post_send(own, qp);
        await_completions(own, 2);
    }
    return allocations;
}

int main(int count, char **arguments)
{
    const char *mode = count > 1 ? arguments[1] : "";
    int number = count > 2 ? atoi(arguments[2]) : 0;
    long figure = !strcmp(mode, "device")        ? device()
                  : !strcmp(mode, "queue-pair")  ? queue_pair()
                  : !strcmp(mode, "allocations") ? allocations_in_traffic()
                  : !strcmp(mode, "shared")      ? memory_of((struct job){PROCESSES, number, 1, WORD, "Pss_Shmem:"})
                  : !strcmp(mode, "bulk")        ? memory_of((struct job){number, number, BULK_ROUNDS, BULK, "Pss:"}) / 1024
                                                 : -1;
    REQUIRE(figure >= 0);
    printf("%ld\n", figure);
}
