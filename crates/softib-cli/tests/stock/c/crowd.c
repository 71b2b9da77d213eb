/* crowd PROCESSES CHANNELS COMMAND: runs the command while that many processes each use that many event channels. */
#include "rdma_cm_kit.h"
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FIRST_PORT = 20000 };

static struct sockaddr_in address_of(int number)
{
    return (struct sockaddr_in){AF_INET, htons(FIRST_PORT + number), {htonl(INADDR_LOOPBACK)}};
}

static void use_channels(int first, int count)
{
    for (int number = first; number < first + count; number++) {
        struct sockaddr_in address = address_of(number);
        CHECK((channel = rdma_create_event_channel()));
        listen_on(RDMA_PS_TCP, &address);
        resolve(new_id(RDMA_PS_TCP), &address);
    }
}

int main(int count, char **arguments)
{
    CHECK(count == 4);
    int processes = atoi(arguments[1]), channels = atoi(arguments[2]), ready[2];
    pid_t children[processes];
    CHECK(!pipe(ready));
    for (int index = 0; index < processes; index++) {
        CHECK((children[index] = fork()) >= 0);
        if (!children[index]) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            use_channels(index * channels, channels);
            CHECK(write(ready[1], "", 1) == 1 && !close(ready[1]));
            pause();
        }
    }
    close(ready[1]);
    for (int index = 0; index < processes; index++)
        CHECK(read(ready[0], &(char){0}, 1) == 1);
    CHECK(!system(arguments[3]));
    for (int index = 0; index < processes; index++)
        CHECK(!kill(children[index], SIGKILL) && waitpid(children[index], NULL, 0) > 0);

    /* The fabric has seen every channel close. */
    CHECK((channel = rdma_create_event_channel()));
    for (int number = 0; number < processes * channels; number++) {
        struct sockaddr_in address = address_of(number);
        CHECK(!rdma_destroy_id(listen_on(RDMA_PS_TCP, &address)));
    }
    puts("crowd: ok");
}
