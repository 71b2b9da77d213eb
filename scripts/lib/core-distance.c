/* Prints the nanoseconds that a cache line takes from core 0 to core 1, or back. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 41, TRIPS = 500 };

static _Alignas(128) atomic_int turn;

static void pin_to(int cpu)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (sched_setaffinity(0, sizeof only, &only))
        perror("core-distance: it needs cores 0 and 1"), exit(1);
}

static void take_turns(int side, int count)
{
    while (count--) {
        while (atomic_load_explicit(&turn, memory_order_acquire) != side)
            ;
        atomic_store_explicit(&turn, !side, memory_order_release);
    }
}

static void *answer(void *unused)
{
    pin_to(1);
    take_turns(1, BATCHES * TRIPS);
    return unused;
}

static long nanoseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int compare(const void *first, const void *second)
{
    long difference = *(const long *)first - *(const long *)second;
    return (difference > 0) - (difference < 0);
}

int main(void)
{
    pthread_t other;
    long times[BATCHES];
    if (pthread_create(&other, NULL, answer, NULL))
        return 1;
    pin_to(0);
    for (int batch = 0; batch < BATCHES; batch++) {
        long start = nanoseconds();
        take_turns(0, TRIPS);
        times[batch] = (nanoseconds() - start) / (2 * TRIPS);
    }
    qsort(times, BATCHES, sizeof *times, compare);
    printf("%ld\n", times[BATCHES / 2]);
}
