/* connections rdma|tcp COUNT: prints the microseconds that it takes to connect, accept and disconnect, one at a time. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define CHECK(claim) \
    do { \
        if (!(claim)) { \
            perror(#claim); \
            exit(1); \
        } \
    } while (0)

static struct sockaddr_in server = {.sin_family = AF_INET};
/* The server says through it which port it listens on. */
static int announcement[2];
static struct rdma_event_channel *channel;
static struct rdma_conn_param parameters = {.retry_count = 7, .rnr_retry_count = 7};

static void announce(in_port_t port)
{
    CHECK(write(announcement[1], &port, sizeof port) == sizeof port);
}

static void serve_tcp(void)
{
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof server;
    CHECK(!bind(listener, (void *)&server, length) && !listen(listener, 1024));
    CHECK(!getsockname(listener, (void *)&server, &length));
    announce(server.sin_port);
    for (;;)
        CHECK(!close(accept(listener, NULL, NULL)));
}

/* The server hangs up first, so that no port of the client's lingers. */
static void call_tcp(void)
{
    int own = socket(AF_INET, SOCK_STREAM, 0);
    char byte;
    CHECK(!connect(own, (void *)&server, sizeof server) && !read(own, &byte, 1) && !close(own));
}

static struct rdma_cm_id *next_event(enum rdma_cm_event_type *type)
{
    struct rdma_cm_event *event;
    CHECK(!rdma_get_cm_event(channel, &event) && !event->status);
    struct rdma_cm_id *id = event->id;
    *type = event->event;
    CHECK(!rdma_ack_cm_event(event));
    return id;
}

static void expect(enum rdma_cm_event_type wanted)
{
    enum rdma_cm_event_type type;
    next_event(&type);
    CHECK(type == wanted);
}

static void add_queue_pair(struct rdma_cm_id *id)
{
    static struct ibv_cq *cq;
    CHECK(cq || (cq = ibv_create_cq(id->verbs, 64, NULL, NULL, 0)));
    struct ibv_qp_init_attr wanted = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}};
    CHECK(!rdma_create_qp(id, NULL, &wanted));
}

static void destroy(struct rdma_cm_id *id)
{
    rdma_destroy_qp(id);
    CHECK(!rdma_destroy_id(id));
}

static void serve_rdma(void)
{
    struct rdma_cm_id *id;
    CHECK((channel = rdma_create_event_channel()) && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(id, (void *)&server) && !rdma_listen(id, 1024));
    announce(rdma_get_src_port(id));
    for (;;) {
        enum rdma_cm_event_type type;
        id = next_event(&type);
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            add_queue_pair(id);
            CHECK(!rdma_accept(id, &parameters));
        } else if (type == RDMA_CM_EVENT_DISCONNECTED) {
            CHECK(!rdma_disconnect(id));
            destroy(id);
        }
    }
}

static void call_rdma(void)
{
    struct rdma_cm_id *id;
    CHECK(channel || (channel = rdma_create_event_channel()));
    CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, (void *)&server, 2000));
    expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(id, 2000));
    expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_queue_pair(id);
    CHECK(!rdma_connect(id, &parameters));
    expect(RDMA_CM_EVENT_ESTABLISHED);
    CHECK(!rdma_disconnect(id));
    expect(RDMA_CM_EVENT_DISCONNECTED);
    destroy(id);
}

static void pin_to(int cpu)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    CHECK(!sched_setaffinity(0, sizeof only, &only));
}

static double microseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(int count, char **arguments)
{
    CHECK(count == 3 && !pipe(announcement));
    int is_rdma = !strcmp(arguments[1], "rdma"), connections = atoi(arguments[2]);
    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    pid_t child = fork();
    CHECK(child >= 0 && connections > 0);
    pin_to(child != 0);
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        (is_rdma ? serve_rdma : serve_tcp)();
    }
    close(announcement[1]);
    CHECK(read(announcement[0], &server.sin_port, sizeof server.sin_port) == sizeof server.sin_port);
    void (*call)(void) = is_rdma ? call_rdma : call_tcp;
    /* The first opens the device. */
    call();
    double start = microseconds();
    for (int i = 0; i < connections; i++)
        call();
    printf("%.1f\n", (microseconds() - start) / connections);
    return 0;
}
