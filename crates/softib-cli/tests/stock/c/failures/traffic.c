// Transfers that fail, stall or go unnoticed.
#include "failures.h"

#include <poll.h>
#include <time.h>
#include <unistd.h>

static struct ibv_qp *sender, *receiver;

static void make_pair(void) {
    open_device();
    sender = new_qp(IBV_QPT_RC, 1, NULL);
    receiver = new_qp(IBV_QPT_RC, DEPTH / 2, NULL);
}

static enum ibv_wc_status write_to(void *address, uint32_t length, uint32_t key) {
    post(sender, IBV_WR_RDMA_WRITE, length, address, key);
    return next_completion(sender).status;
}

static void expect_no_answer(void) {
    for (int count = 0; count < 3; count++)
        post(sender, IBV_WR_RDMA_WRITE, 8, memory, mr->rkey);
    MUST(next_completion(sender).status == IBV_WC_RETRY_EXC_ERR);
    MUST(next_completion(sender).status == IBV_WC_WR_FLUSH_ERR);
    MUST(next_completion(sender).status == IBV_WC_WR_FLUSH_ERR);
}

// The argument is the LID of a port on another rail.
CASE(cross_rails) {
    make_pair();
    struct ibv_qp_attr attributes = toward(0x100);
    attributes.ah_attr.dlid = atoi(argument);
    to_rts(sender, attributes, PSN);
    expect_no_answer();
}

CASE(differ_in_mtu) {
    make_pair();
    struct ibv_qp_attr attributes = toward(receiver->qp_num);
    attributes.path_mtu = IBV_MTU_4096;
    to_rts(sender, attributes, PSN);
    to_rts(receiver, toward(sender->qp_num), PSN);
    MUST(write_to(memory + MEMORY / 2, 512, mr->rkey) == IBV_WC_SUCCESS);
    MUST(write_to(memory + MEMORY / 2, 8192, mr->rkey) == IBV_WC_REM_INV_REQ_ERR);
}

// The argument says what is wrong: psn, qpn or pkey.
CASE(connect_wrongly) {
    make_pair();
    to_init(sender, strcmp(argument, "pkey") == 0);
    to_rts(receiver, toward(sender->qp_num), PSN);
    to_rts(sender, toward(receiver->qp_num + 7 * (strcmp(argument, "qpn") == 0)), PSN + 5 * (strcmp(argument, "psn") == 0));
    expect_no_answer();
}

CASE(send_with_wrong_qkey) {
    open_device();
    sender = new_ud_qp();
    receiver = new_ud_qp();
    MUST(post_receive(receiver) == 0);
    for (int is_right = 0; is_right <= 1; is_right++) {
        memory[0] = is_right;
        post_datagram(sender, receiver->qp_num, is_right ? QKEY : 2 * QKEY);
        MUST(next_completion(sender).status == IBV_WC_SUCCESS);
    }
    MUST(next_completion(receiver).status == IBV_WC_SUCCESS && memory[MEMORY / 2 + 40] == 1);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

CASE(run_out_of_receives) {
    make_pair();
    struct ibv_qp_attr attributes = toward(sender->qp_num);
    attributes.min_rnr_timer = 0;
    to_rts(receiver, attributes, PSN);
    to_rts(sender, toward(receiver->qp_num), PSN);
    for (int count = 0; count < DEPTH / 2; count++)
        MUST(post_receive(receiver) == 0);
    double start = seconds();
    for (int count = 0; count < DEPTH; count++)
        post(sender, IBV_WR_SEND, 8, NULL, 0);
    for (int count = 0; count < DEPTH / 2; count++)
        MUST(next_completion(sender).status == IBV_WC_SUCCESS && next_completion(receiver).status == IBV_WC_SUCCESS);
    usleep(50000);
    for (int count = 0; count < DEPTH / 2; count++)
        MUST(post_receive(receiver) == 0);
    for (int count = 0; count < DEPTH / 2; count++)
        MUST(next_completion(sender).status == IBV_WC_SUCCESS);
    MUST(seconds() - start > 0.655);
}

// The argument says what is wrong: range, key or right.
CASE(write_out_of_bounds) {
    make_pair();
    connect_pair(sender, receiver);
    int right = strcmp(argument, "right") == 0 ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    struct ibv_mr *target = ibv_reg_mr(pd, memory + 1000, 100, IBV_ACCESS_LOCAL_WRITE | right);
    uint32_t key = target->rkey;
    if (strcmp(argument, "key") == 0)
        MUST(ibv_dereg_mr(target) == 0);
    memset(memory, 1, 200);
    MUST(write_to(memory + 1000, strcmp(argument, "range") == 0 ? 101 : 100, key) == IBV_WC_REM_ACCESS_ERR);
    MUST(!memchr(memory + 1000, 1, 101));
}

CASE(fail_a_qp_on_an_srq) {
    make_pair();
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1}});
    struct ibv_qp *doomed = new_qp(IBV_QPT_RC, 0, srq), *survivor = new_qp(IBV_QPT_RC, 0, srq);
    connect_pair(receiver, doomed);
    connect_pair(sender, survivor);
    struct ibv_recv_wr request = {0}, *bad;
    MUST(ibv_post_srq_recv(srq, &request, &bad) == 0);

    MUST(ibv_modify_qp(doomed, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
    MUST(next_event() == IBV_EVENT_QP_LAST_WQE_REACHED);
    post(sender, IBV_WR_SEND, 0, NULL, 0);
    MUST(next_completion(survivor).status == IBV_WC_SUCCESS);
    MUST(poll(&(struct pollfd){context->async_fd, POLLIN}, 1, 0) == 0);
}

CASE(receive_over_ipv4) {
    open_device();
    receiver = new_ud_qp();
    MUST(post_receive(receiver) == 0);
    strcpy((char *)memory, "payload");
    post_datagram(new_ud_qp(), receiver->qp_num, QKEY);
    MUST(next_completion(receiver).byte_len == 48);
    unsigned char *area = memory + MEMORY / 2, zeros[20] = {0};
    MUST(area[20] == 0x45 && strcmp((char *)area + 40, "payload") == 0);
    puts(memcmp(area, zeros, 20) == 0 ? "zeroed" : "poisoned");
}

// Polls, does other work, arms and sleeps. A completion that comes during the work raises no event.
CASE(poll_then_arm) {
    open_device();
    sender = new_ud_qp();
    receiver = new_ud_qp();
    MUST(post_receive(receiver) == 0);
    post_datagram(sender, receiver->qp_num, QKEY);
    if (ibv_poll_cq(sender->send_cq, 1, &(struct ibv_wc){0}) == 0) {
        // The work. Delayed completions keep their order, so the send's comes before this one.
        next_completion(receiver);
        MUST(ibv_req_notify_cq(sender->send_cq, 0) == 0);
        puts("asleep");
        MUST(poll(&(struct pollfd){sender->send_cq->channel->fd, POLLIN}, 1, -1) == 1);
    }
    puts("finished");
}
