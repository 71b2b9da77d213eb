/* One worker: a thread that accepts connections, and one that makes them. */
#include "soak.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>

enum { FIRST_PORT = 7000, WORDS = 16384, ACK_TIMEOUT_4_MS = 10 };

struct buffers {
    uint64_t message[WORDS], exposed[WORDS];
};

struct end {
    struct buffers buffers;
    struct ibv_mr *region;
    struct ibv_cq *cq;
};

struct offer {
    uint64_t address;
    uint32_t key;
};

static void fill(uint64_t *words, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        words[i] = seed * (2 * i + 1);
}

static void check(const uint64_t *words, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(words[i] == seed * (2 * i + 1));
}

static struct sockaddr_in address_of(int index)
{
    return (struct sockaddr_in){AF_INET, htons(FIRST_PORT + index), {htonl(INADDR_LOOPBACK)}, {0}};
}

static struct end *open_end(struct rdma_cm_id *id)
{
    struct end *end = id->context = calloc(1, sizeof *end);
    uint8_t timeout = ACK_TIMEOUT_4_MS;
    REQUIRE(end && (end->cq = ibv_create_cq(id->verbs, 8, NULL, NULL, 0)));
    REQUIRE(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
    struct ibv_qp_init_attr qp = {
        .send_cq = end->cq, .recv_cq = end->cq, .cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    /* A peer that died meanwhile makes this fail, as it does on Linux. */
    if (rdma_create_qp(id, NULL, &qp))
        return NULL;
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    REQUIRE((end->region = ibv_reg_mr(id->pd, &end->buffers, sizeof end->buffers, access)));
    return end;
}

static void close_end(struct rdma_cm_id *id)
{
    struct end *end = id->context;
    if (id->qp)
        rdma_destroy_qp(id);
    if (end)
        REQUIRE((!end->region || !ibv_dereg_mr(end->region)) && !ibv_destroy_cq(end->cq));
    free(end);
    REQUIRE(!rdma_destroy_id(id));
}

static bool welcome(struct rdma_cm_id *id)
{
    struct end *end = open_end(id);
    if (!end)
        return false;
    REQUIRE(!rdma_post_recv(id, NULL, end->buffers.message, sizeof end->buffers.message, end->region));
    struct offer offer = {(uintptr_t)end->buffers.exposed, end->region->rkey};
    return !rdma_accept(id, &(struct rdma_conn_param){
        .private_data = &offer, .private_data_len = sizeof offer, .responder_resources = 1});
}

/* A message that completed must be whole, and the write before it too, however its sender ended. */
static void check_received(struct end *end)
{
    struct ibv_wc done;
    if (ibv_poll_cq(end->cq, 1, &done) == 1 && done.status == IBV_WC_SUCCESS) {
        check(end->buffers.message, done.byte_len / 8, end->buffers.message[0]);
        check(end->buffers.exposed, done.byte_len / 8, end->buffers.message[0]);
    }
}

static void *serve(void *channel)
{
    for (;;) {
        struct rdma_cm_event *event;
        REQUIRE(!rdma_get_cm_event(channel, &event));
        struct rdma_cm_id *id = event->id;
        enum rdma_cm_event_type kind = event->event;
        rdma_ack_cm_event(event);
        if (kind == RDMA_CM_EVENT_CONNECT_REQUEST) {
            if (!welcome(id))
                close_end(id);
        } else if (kind != RDMA_CM_EVENT_ESTABLISHED) {
            check_received(id->context);
            close_end(id);
        }
    }
    return NULL;
}

static bool awaits(struct rdma_cm_id *id, enum rdma_cm_event_type kind, struct offer *offer)
{
    struct rdma_cm_event *event;
    REQUIRE(!rdma_get_cm_event(id->channel, &event));
    bool came = event->event == kind;
    if (came && offer)
        *offer = *(const struct offer *)event->param.conn.private_data;
    rdma_ack_cm_event(event);
    return came;
}

static bool completes(struct end *end, int posted)
{
    struct ibv_wc done;
    int found;
    REQUIRE(posted == 0);
    while (!(found = ibv_poll_cq(end->cq, 1, &done)))
        ;
    REQUIRE(found == 1);
    return done.status == IBV_WC_SUCCESS;
}

static bool transfer(struct rdma_cm_id *id, struct end *end, struct offer offer)
{
    uint64_t *out = end->buffers.message, *back = end->buffers.exposed;
    size_t words = 1 + random() % (1 + (WORDS - 1) / (1 << random() % 14)), bytes = 8 * words;
    for (int pass = 0; pass < 3; pass++) {
        fill(out, words, random() | 1);
        if (!completes(end, rdma_post_write(id, NULL, out, bytes, end->region, 0, offer.address, offer.key)) ||
            !completes(end, rdma_post_read(id, NULL, back, bytes, end->region, 0, offer.address, offer.key)))
            return false;
        check(back, words, out[0]);
    }
    return completes(end, rdma_post_send(id, NULL, out, bytes, end->region, 0));
}

static bool visit(struct rdma_event_channel *channel, int index)
{
    struct sockaddr_in peer = address_of(index);
    struct rdma_cm_id *id;
    struct offer offer;
    REQUIRE(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    REQUIRE(!rdma_resolve_addr(id, NULL, (void *)&peer, 1000) && awaits(id, RDMA_CM_EVENT_ADDR_RESOLVED, NULL));
    REQUIRE(!rdma_resolve_route(id, 1000) && awaits(id, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL));
    struct end *end = open_end(id);
    REQUIRE(end && !rdma_connect(id, &(struct rdma_conn_param){.initiator_depth = 1, .retry_count = 2}));
    bool whole = awaits(id, RDMA_CM_EVENT_ESTABLISHED, &offer) && transfer(id, end, offer);
    close_end(id);
    return whole;
}

void work(int index, atomic_ulong *transfers)
{
    struct rdma_event_channel *incoming = rdma_create_event_channel(), *outgoing = rdma_create_event_channel();
    struct sockaddr_in own = address_of(index);
    struct rdma_cm_id *listener;
    pthread_t server;
    srandom(getpid());
    REQUIRE(incoming && outgoing && !rdma_create_id(incoming, &listener, NULL, RDMA_PS_TCP));
    /* The worker that had this port was killed a moment ago, and the port must be free already. */
    REQUIRE(!rdma_bind_addr(listener, (void *)&own) && !rdma_listen(listener, WORKERS));
    REQUIRE(!pthread_create(&server, NULL, serve, incoming));
    for (;;)
        *transfers += visit(outgoing, random() % WORKERS);
}
