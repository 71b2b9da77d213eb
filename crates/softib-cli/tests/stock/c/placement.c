/* placement CHANGE: once writes are being placed directly, makes a change that must stop the next one. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "placement: %s\n", #condition), exit(1)))

enum { PAGE = 4096, RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, ATTEMPTS = 2000 };

static struct ibv_cq *cq;

static struct ibv_qp *create(struct ibv_pd *pd)
{
    struct ibv_qp_init_attr wanted = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 8}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    struct ibv_qp *qp = ibv_create_qp(pd, &wanted);
    REQUIRE(qp);
    return qp;
}

static void connect_to(struct ibv_qp *qp, struct ibv_qp *peer)
{
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = RIGHTS, .path_mtu = IBV_MTU_1024,
                             .dest_qp_num = peer->qp_num, .ah_attr = {.dlid = 1, .port_num = 1}, .timeout = 10};
    REQUIRE(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    to.qp_state = IBV_QPS_RTR;
    REQUIRE(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    to.qp_state = IBV_QPS_RTS;
    REQUIRE(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                        IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Sleeps before it polls, so that the adapter's own thread serves the write. */
static enum ibv_wc_status write_word(struct ibv_qp *qp, volatile uint64_t *to, uint32_t key, uint64_t value, int *at_once)
{
    struct ibv_sge entry = {(uintptr_t)&value, sizeof value, 0};
    struct ibv_send_wr *bad, request = {.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
                                        .send_flags = IBV_SEND_INLINE, .wr.rdma = {(uintptr_t)to, key}};
    struct ibv_wc done;
    REQUIRE(!ibv_post_send(qp, &request, &bad));
    *at_once = *to == value ? *at_once + 1 : 0;
    do
        usleep(2000);
    while (!ibv_poll_cq(cq, 1, &done));
    return done.status;
}

int main(int count, char **arguments)
{
    struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
    REQUIRE(count == 2 && context && (cq = ibv_create_cq(context, 4, NULL, NULL, 0)));
    struct ibv_pd *pd = ibv_alloc_pd(context);
    uint64_t *word = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *region = ibv_reg_mr(pd, word, sizeof *word, RIGHTS);
    struct ibv_qp *requester = create(pd), *responder = create(pd);
    connect_to(requester, responder);
    connect_to(responder, requester);
    uint32_t key = region->rkey;
    int at_once = 0;
    for (uint64_t value = 1; at_once < 10; value++)
        REQUIRE(value < ATTEMPTS && write_word(requester, word, key, value, &at_once) == IBV_WC_SUCCESS && *word == value);

    const char *change = arguments[1];
    if (!strcmp(change, "bounds")) {
        word++;
    } else if (!strcmp(change, "deregister")) {
        REQUIRE(!ibv_dereg_mr(region));
    } else if (!strcmp(change, "reregister")) {
        REQUIRE(!ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
    } else if (!strcmp(change, "remap")) {
        REQUIRE(!munmap(word, PAGE));
        REQUIRE(mmap(word, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == word);
    } else if (!strcmp(change, "disable")) {
        REQUIRE(!ibv_modify_qp(responder, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS));
    } else {
        REQUIRE(!strcmp(change, "destroy") && !ibv_destroy_qp(responder));
    }
    uint64_t before = *word;
    printf("%d\n", write_word(requester, word, key, ~0ull, &at_once));
    REQUIRE(*word == before);
}
