/* A completion channel is unreadable, and still blocks, once the queue of its one event is destroyed. */
#include "rdma_cm_kit.h"
#include <fcntl.h>

int main(void)
{
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    struct ibv_comp_channel *events = ibv_create_comp_channel(context);
    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, events, 0);
    struct ibv_qp_init_attr wanted = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1}, .qp_type = IBV_QPT_UC};
    struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(context), &wanted);
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .port_num = 1};
    struct ibv_recv_wr *refused;
    CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    CHECK(!ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &refused) && !ibv_req_notify_cq(cq, 0));
    to.qp_state = IBV_QPS_ERR;
    CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE));

    struct pollfd watched = {.fd = events->fd, .events = POLLIN};
    CHECK(poll(&watched, 1, 60000) == 1);
    CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
    CHECK(poll(&watched, 1, 0) == 0);
    CHECK(!(fcntl(events->fd, F_GETFL) & O_NONBLOCK));
}
