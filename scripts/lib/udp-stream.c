// Bare segmented UDP, in packets as long as a RoCE port with an MTU of 4096 sends.
//
//   udp-stream receive ADDRESS    prints the MiB/s of payload that arrive in one second
//   udp-stream send ADDRESS       sends for two seconds
//   udp-stream write ADDRESS      the same, in the packets of 64 KiB WRITEs
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { PAYLOAD = 4096, PACKET = PAYLOAD + 16, SEGMENTS = 15, PORT = 4790, RETH = 16, PACKETS_PER_WRITE = 16 };
static char buffer[1 << 16];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int send_stream(int fd, const struct sockaddr_in *to) {
    if (setsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){PACKET}, sizeof(int))) return -1;
    for (double end = now() + 2; now() < end;)
        if (sendto(fd, buffer, PACKET * SEGMENTS, 0, (const void *)to, sizeof *to) < 0) return -1;
    return 0;
}

// A batch's packets have one length, but for a shorter last one. So a WRITE's longer first packet needs a batch of its own.
static int send_writes(int fd, const struct sockaddr_in *to) {
    int first = socket(AF_INET, SOCK_DGRAM, 0);
    if (setsockopt(first, SOL_UDP, UDP_SEGMENT, &(int){PACKET + RETH}, sizeof(int)) ||
        setsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){PACKET}, sizeof(int)))
        return -1;
    for (double end = now() + 2; now() < end;)
        if (sendto(first, buffer, 2 * PACKET + RETH, 0, (const void *)to, sizeof *to) < 0 ||
            sendto(fd, buffer, PACKET * (PACKETS_PER_WRITE - 2), 0, (const void *)to, sizeof *to) < 0)
            return -1;
    return 0;
}

static int receive_stream(int fd, const struct sockaddr_in *at) {
    struct timeval patience = {.tv_sec = 5};
    if (setsockopt(fd, SOL_UDP, UDP_GRO, &(int){1}, sizeof(int)) ||
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){16 << 20}, sizeof(int)) ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) ||
        bind(fd, (const void *)at, sizeof *at) || recv(fd, buffer, sizeof buffer, 0) < 0)
        return -1;
    double bytes = 0;
    for (double end = now() + 1; now() < end;) {
        ssize_t length = recv(fd, buffer, sizeof buffer, MSG_DONTWAIT);
        if (length > 0) bytes += length;
    }
    return printf("%f\n", bytes / PACKET * PAYLOAD / (1 << 20));
}

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    if (argc != 3 || inet_pton(AF_INET, argv[2], &address.sin_addr) != 1) {
        fputs("usage: udp-stream send|write|receive ADDRESS\n", stderr);
        return 2;
    }
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    int (*run)(int, const struct sockaddr_in *) = !strcmp(argv[1], "send")    ? send_stream
                                                  : !strcmp(argv[1], "write") ? send_writes
                                                                              : receive_stream;
    if (run(fd, &address) >= 0) return 0;
    perror("udp-stream");
    return 1;
}
