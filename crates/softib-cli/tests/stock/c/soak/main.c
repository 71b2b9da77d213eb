/* softib run -- soak ROUNDS: harms one worker in each round, and watches the others and the fabric. */
#include "soak.h"

#include <dirent.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { PATIENCE_MS = 60000, ROUNDS_PER_CHECK = 10 };

struct usage {
    long descriptors, kibibytes;
};

static pid_t workers[WORKERS];
static atomic_ulong *transfers;

static void start(int index)
{
    REQUIRE((workers[index] = fork()) >= 0);
    if (workers[index] == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work(index, &transfers[index]);
    }
}

/* A worker ends by itself only when one of its checks fails. */
static void end(int index)
{
    int status;
    REQUIRE(!kill(workers[index], SIGKILL) && waitpid(workers[index], &status, 0) > 0);
    REQUIRE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void require_that_nobody_hangs(void)
{
    for (int index = 0; index < WORKERS; index++) {
        unsigned long before = transfers[index];
        for (int waited = 0; transfers[index] == before; waited++) {
            REQUIRE(waited < PATIENCE_MS && waitpid(-1, NULL, WNOHANG) == 0);
            usleep(1000);
        }
    }
}

static void harm(int rounds)
{
    for (int index = 0; index < WORKERS; index++)
        start(index);
    for (int round = 1; round <= rounds; round++) {
        int victim = random() % WORKERS, fate = random() % 3;
        usleep(random() % 20000);
        if (fate != 0) {
            REQUIRE(!kill(workers[victim], SIGSTOP));
            usleep(random() % 30000);
        }
        if (fate == 1) {
            REQUIRE(!kill(workers[victim], SIGCONT));
        } else {
            end(victim);
            start(victim);
        }
        if (round % ROUNDS_PER_CHECK == 0)
            require_that_nobody_hangs();
    }
    for (int index = 0; index < WORKERS; index++)
        end(index);
}

/* The fabric is our parent. */
static struct usage fabric_usage(void)
{
    struct usage usage = {-2, 0};
    char path[64];
    sprintf(path, "/proc/%d/fd", getppid());
    DIR *descriptors = opendir(path);
    sprintf(path, "/proc/%d/statm", getppid());
    FILE *memory = fopen(path, "r");
    REQUIRE(descriptors && memory && fscanf(memory, "%*d %ld", &usage.kibibytes) == 1);
    usage.kibibytes *= getpagesize() / 1024;
    while (readdir(descriptors))
        usage.descriptors++;
    closedir(descriptors);
    fclose(memory);
    return usage;
}

/* Waits for the fabric to hold no more descriptors than it did before any worker came. */
static struct usage settled_usage(long descriptors)
{
    for (int waited = 0; fabric_usage().descriptors > descriptors; waited++) {
        REQUIRE(waited < PATIENCE_MS);
        usleep(1000);
    }
    return fabric_usage();
}

int main(int count, char **arguments)
{
    int rounds = count == 2 ? atoi(arguments[1]) : 0;
    REQUIRE(rounds > 0);
    transfers = mmap(NULL, WORKERS * sizeof *transfers, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(transfers != MAP_FAILED);
    long descriptors = fabric_usage().descriptors;
    harm(rounds / 2);
    struct usage halfway = settled_usage(descriptors);
    harm(rounds - rounds / 2);
    struct usage last = settled_usage(descriptors);

    unsigned long total = 0;
    for (int index = 0; index < WORKERS; index++)
        total += transfers[index];
    printf("%d rounds, %lu checked connections; the fabric held %ld descriptors and %ld KiB halfway, %ld and %ld at the end\n",
           rounds, total, halfway.descriptors, halfway.kibibytes, last.descriptors, last.kibibytes);
    fflush(stdout);
    /* Connections in timewait make the memory follow the recent rate, so it is level only roughly. */
    REQUIRE(last.kibibytes <= halfway.kibibytes * 3 / 2 + 8192);
    return 0;
}
