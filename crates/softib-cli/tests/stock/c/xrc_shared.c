// An XRC target that two processes share, and that goes on after its creator is killed.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s: %m\n", __LINE__, #condition), exit(1)))

enum { LENGTH = 100000, PSN = 7 };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_xrcd *xrcd;
static struct ibv_srq *srq;
static struct ibv_mr *mr;
static unsigned char memory[2][LENGTH];

// Returns the number of this process's queue, in which one receive is posted.
static uint32_t join_domain(int file) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && (context = ibv_open_device(devices[0])));
    CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 4, NULL, NULL, 0)));
    CHECK(mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE));
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, O_CREAT};
    CHECK(xrcd = ibv_open_xrcd(context, &domain));
    struct ibv_srq_init_attr_ex init = {
        .attr = {.max_wr = 1, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = xrcd, .cq = cq};
    uint32_t number;
    CHECK((srq = ibv_create_srq_ex(context, &init)) && !ibv_get_srq_num(srq, &number));
    struct ibv_sge sge = {(uintptr_t)memory[1], LENGTH, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad;
    CHECK(!ibv_post_srq_recv(srq, &receive, &bad));
    for (int index = 0; index < LENGTH; index++) memory[0][index] = index % 251;
    return number;
}

static void connect_to(struct ibv_qp *qp, uint32_t peer) {
    struct ibv_port_attr port;
    struct ibv_qp_attr to = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer,
        .rq_psn = PSN, .sq_psn = PSN, .timeout = 18, .retry_cnt = 7,
        .ah_attr = {.port_num = 1, .is_global = 1, .grh.hop_limit = 1}};
    CHECK(!ibv_query_port(context, 1, &port) && !ibv_query_gid(context, 1, 0, &to.ah_attr.grh.dgid));
    to.ah_attr.dlid = port.lid;
    int is_target = qp->qp_type == IBV_QPT_XRC_RECV;
    CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    to.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                      (is_target ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0)));
    to.qp_state = IBV_QPS_RTS;
    CHECK(is_target || !ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                                   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static struct ibv_wc next_completion(void) {
    struct ibv_wc done;
    while (ibv_poll_cq(cq, 1, &done) == 0) usleep(100);
    return done;
}

static void post(struct ibv_qp *qp, uint32_t queue) {
    struct ibv_sge sge = {(uintptr_t)memory[0], LENGTH, mr->lkey};
    struct ibv_send_wr send = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .qp_type.xrc.remote_srqn = queue}, *bad;
    CHECK(!ibv_post_send(qp, &send, &bad));
}

static void tell(int channel, uint32_t number) { CHECK(write(channel, &number, 4) == 4); }

static uint32_t hear(int channel) {
    uint32_t number;
    CHECK(read(channel, &number, 4) == 4);
    return number;
}

static void create_target(int file, int channel) {
    tell(channel, join_domain(file));
    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
    struct ibv_qp *target = ibv_create_qp_ex(context, &init);
    CHECK(target);
    connect_to(target, hear(channel));
    tell(channel, target->qp_num);
    CHECK(next_completion().status == IBV_WC_SUCCESS && !memcmp(memory[0], memory[1], LENGTH));
    tell(channel, 0);
    exit(hear(channel));
}

int main(void) {
    int file = fileno(tmpfile()), channel[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
    pid_t creator = fork();
    close(channel[creator ? 1 : 0]);
    if (!creator) create_target(file, channel[1]);

    uint32_t our_queue = join_domain(file), its_queue = hear(channel[0]);
    struct ibv_qp_init_attr init = {.send_cq = cq, .cap = {.max_send_wr = 1, .max_send_sge = 1}, .qp_type = IBV_QPT_XRC_SEND, .sq_sig_all = 1};
    struct ibv_qp *sender = ibv_create_qp(pd, &init);
    CHECK(sender);
    tell(channel[0], sender->qp_num);
    struct ibv_qp_open_attr open = {IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                                    .qp_num = hear(channel[0]), .xrcd = xrcd, .qp_type = IBV_QPT_XRC_RECV};
    struct ibv_qp *target = ibv_open_qp(context, &open);
    CHECK(target);
    connect_to(sender, target->qp_num);
    post(sender, its_queue);
    CHECK(next_completion().status == IBV_WC_SUCCESS && hear(channel[0]) == 0);

    CHECK(!kill(creator, SIGKILL) && waitpid(creator, NULL, 0) == creator);
    post(sender, our_queue);
    CHECK(next_completion().status == IBV_WC_SUCCESS && next_completion().status == IBV_WC_SUCCESS);
    CHECK(!memcmp(memory[0], memory[1], LENGTH));

    post(sender, its_queue);
    CHECK(next_completion().status == IBV_WC_REM_INV_REQ_ERR);
    struct ibv_async_event event;
    CHECK(!ibv_get_async_event(context, &event) && event.element.qp == target);
    ibv_ack_async_event(&event);
    CHECK(ibv_close_xrcd(xrcd) == EBUSY);
    CHECK(!ibv_destroy_qp(target) && !ibv_open_qp(context, &open));
    CHECK(!ibv_destroy_srq(srq) && !ibv_close_xrcd(xrcd));
    puts("the target outlived its creator");
}
