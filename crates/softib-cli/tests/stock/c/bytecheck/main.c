#include "bytecheck.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
    "usage: bytecheck [-d DEVICE] [-g GID_INDEX] [-m MAX_SIZE] [-s] [-p PORT [-a SERVER]] "
    "[CASE...]\n"
    "Runs the cases, by default all but bulk; -l lists them. Without -p both ends run here.\n"
    "With -p alone this is the responder, and with -a too it is the requester.\n"
    "-s leaves out four checks that Soft-RoCE in Linux 6.1 with rdma-core 44 fails.\n";

static const struct check {
    const char *name;
    void (*run)(void);
} checks[] = {
    {"rc", check_rc},
    {"rc-srq", check_rc_srq},
    {"rc-extended", check_rc_extended},
    {"uc", check_uc},
    {"ud", check_ud},
    {"ud-srq", check_ud_srq},
    {"ud-extended", check_ud_extended},
    {"xrc", check_xrc},
    {"pipeline", check_pipeline},
    {"fence", check_fence},
    {"atomics", check_atomics},
    {"xrc-atomics", check_xrc_atomics},
    {"contended-atomics", check_contended_atomics},
    {"atomic-write", check_atomic_write},
    {"iova", check_iova},
    {"zero-based", check_zero_based},
    {"reregistration", check_reregistration},
    {"shared-file", check_shared_file},
    {"device-memory", check_device_memory},
    {"odp", check_odp},
    {"implicit-odp", check_implicit_odp},
    {"parent-domain", check_parent_domain},
    {"window-1", check_window_1},
    {"window-2", check_window_2},
    {"remote-protection", check_remote_protection},
    {"local-protection", check_local_protection},
    {"short-receive", check_short_receive},
    {"bulk", check_bulk},
};

static const char *port, *server;

static int open_socket(void) {
    static int listener = -1;
    struct addrinfo *address, hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
    hints.ai_family = server ? AF_UNSPEC : AF_INET6;
    if (getaddrinfo(server, port, &hints, &address)) fail("cannot resolve the server and port");
    int connection, on = 1;
    if (server) {
        MUST((connection = socket(address->ai_family, SOCK_STREAM, 0)) >= 0);
        MUST(!connect(connection, address->ai_addr, address->ai_addrlen));
    } else {
        if (listener < 0) {
            MUST((listener = socket(AF_INET6, SOCK_STREAM, 0)) >= 0);
            MUST(!bind(listener, address->ai_addr, address->ai_addrlen) && !listen(listener, 1));
        }
        MUST((connection = accept(listener, NULL, NULL)) >= 0);
    }
    MUST(!setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    freeaddrinfo(address);
    return connection;
}

// Starts one end of a case in a process of its own, which takes `socket` over.
static void start(const struct check *check, bool is_requester, int socket, int other_socket) {
    pid_t child = fork();
    MUST(child >= 0);
    close(child ? socket : other_socket);
    if (child) return;
    side.is_requester = is_requester;
    side.socket = socket;
    open_device();
    check->run();
    meet();
    SUCCEED(ibv_dealloc_pd(side.pd));
    MUST(!ibv_close_device(side.context));
    exit(0);
}

// Returns 0, SKIPPED or 1.
static int run(const struct check *check) {
    if (port) {
        start(check, server != NULL, open_socket(), -1);
    } else {
        int ends[2];
        MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        start(check, true, ends[0], ends[1]);
        start(check, false, ends[1], -1);
    }
    int result = 0;
    for (int status; wait(&status) > 0;) {
        if (WIFSIGNALED(status)) fprintf(stderr, "%s\n", strsignal(WTERMSIG(status)));
        if (status && result != 1)
            result = WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED ? SKIPPED : 1;
    }
    printf("%s: %s\n", check->name, result == SKIPPED ? "skipped" : result ? "FAILED" : "ok");
    return result;
}

static const struct check *find(const char *name) {
    for (size_t i = 0; i < COUNT(checks); i++)
        if (!strcmp(checks[i].name, name)) return &checks[i];
    fprintf(stderr, "bytecheck: no case is named %s; -l lists them\n", name);
    exit(2);
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    for (int option; (option = getopt(argc, argv, "a:d:g:lm:p:s")) != -1;) {
        switch (option) {
        case 'a': server = optarg; break;
        case 'd': side.device_name = optarg; break;
        case 'g': side.gid_index = atoi(optarg); break;
        case 'm': side.max_size = strtoul(optarg, NULL, 0); break;
        case 'p': port = optarg; break;
        case 's': side.spares_soft_roce = true; break;
        case 'l':
            for (size_t i = 0; i < COUNT(checks); i++) puts(checks[i].name);
            return 0;
        default: return fputs(usage, stderr), 2;
        }
    }
    int failures = 0;
    for (int i = optind; i < argc; i++) failures += run(find(argv[i])) == 1;
    for (size_t i = 0; optind == argc && i < COUNT(checks); i++)
        if (checks[i].run != check_bulk) failures += run(&checks[i]) == 1;
    return failures > 0;
}
