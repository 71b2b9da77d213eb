/* Processes that connect, move checked data and disconnect, while they are killed and stopped at random. */
#pragma once
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORKERS = 8 };

#define REQUIRE(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "soak: %s:%d: %s (%m)\n", __FILE__, __LINE__, #condition); \
            _exit(1); \
        } \
    } while (0)

/* Never returns. Adds to `transfers` for each connection that moved all its data. */
void work(int index, atomic_ulong *transfers);
