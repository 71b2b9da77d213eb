/* What the benchmarks' own programs share: RC queue pairs on the default fabric, which send and receive. */
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s: %s (%m)\n", __FILE__, #condition), _exit(1)))

enum { LID = 1 };

/* A completion queue, and a buffer whose first half is sent and whose second half is received into. */
struct station {
    struct ibv_cq *cq;
    struct ibv_mr *region;
};

static struct ibv_pd *pd;

static inline void open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context;
    REQUIRE(devices && *devices && (context = ibv_open_device(*devices)) && (pd = ibv_alloc_pd(context)));
}

static inline struct station make_station(int entries, size_t message)
{
    void *buffer = mmap(NULL, 2 * message, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct station made = {ibv_create_cq(pd->context, entries, NULL, NULL, 0),
                           ibv_reg_mr(pd, buffer, 2 * message, IBV_ACCESS_LOCAL_WRITE)};
    REQUIRE(made.cq && made.region);
    return made;
}

static inline struct ibv_qp *create(struct station at, uint32_t depth)
{
    struct ibv_qp_init_attr wanted = {.send_cq = at.cq, .recv_cq = at.cq, .cap = {depth, depth, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    struct ibv_qp *qp = ibv_create_qp(pd, &wanted);
    REQUIRE(qp);
    return qp;
}

static inline void connect_to(struct ibv_qp *qp, uint32_t peer)
{
    struct ibv_qp_attr to = {.port_num = 1, .path_mtu = IBV_MTU_4096, .dest_qp_num = peer, .min_rnr_timer = 1,
                             .ah_attr = {.dlid = LID, .port_num = 1}, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7};
    const int steps[][2] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC},
    };
    for (int step = 0; step < 3; step++) {
        to.qp_state = steps[step][0];
        REQUIRE(!ibv_modify_qp(qp, &to, IBV_QP_STATE | steps[step][1]));
    }
}

static inline void post_receive(struct station at, struct ibv_qp *qp)
{
    struct ibv_sge entry = {(uintptr_t)at.region->addr + at.region->length / 2, at.region->length / 2, at.region->lkey};
    struct ibv_recv_wr request = {.sg_list = &entry, .num_sge = 1}, *bad;
    REQUIRE(!ibv_post_recv(qp, &request, &bad));
}

static inline void post_send(struct station at, struct ibv_qp *qp)
{
    struct ibv_sge entry = {(uintptr_t)at.region->addr, at.region->length / 2, at.region->lkey};
    struct ibv_send_wr request = {.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
    REQUIRE(!ibv_post_send(qp, &request, &bad));
}

/* Returns the opcode of the last. */
static inline enum ibv_wc_opcode await_completions(struct station at, int count)
{
    struct ibv_wc done = {0};
    while (count > 0)
        if (ibv_poll_cq(at.cq, 1, &done))
            REQUIRE(count-- && done.status == IBV_WC_SUCCESS);
    return done.opcode;
}

/* Zeroed memory that starts with a barrier, for processes that are yet to be forked. */
static inline void *make_meeting(size_t size, int processes)
{
    void *meeting = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    REQUIRE(meeting != MAP_FAILED && !pthread_barrier_init(meeting, &between_processes, processes));
    return meeting;
}
