// Verbs that are refused.
#include "failures.h"

#include <arpa/inet.h>

CASE(ask_too_much_inline) {
    open_device();
    struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 220}, .qp_type = IBV_QPT_RC};
    MUST(!ibv_create_qp(pd, &init) && errno == EINVAL);
    init.cap.max_inline_data = 101;
    MUST(ibv_create_qp(pd, &init));
}

static int try_rtr(struct ibv_qp_attr attributes) {
    struct ibv_qp *qp = new_qp(IBV_QPT_RC, 1, NULL);
    to_init(qp, 0);
    return ibv_modify_qp(qp, &attributes, RTR_MASK);
}

CASE(omit_the_grh) {
    open_device();
    struct ibv_qp_attr attributes = toward(0x200);
    int is_roce = attributes.ah_attr.is_global;
    attributes.ah_attr.is_global = 0;
    MUST(try_rtr(attributes) == (is_roce ? EINVAL : 0));
}

// The argument is an IPv6 address on another subnet.
CASE(route_from_link_local) {
    open_device();
    struct ibv_qp_attr attributes = toward(0x200);
    MUST(inet_pton(AF_INET6, argument, &attributes.ah_attr.grh.dgid) == 1);
    MUST(try_rtr(attributes) == 0);
    attributes.ah_attr.grh.sgid_index = 0;
    MUST(try_rtr(attributes) == ETIMEDOUT);
}

// The argument is a command that makes the port flap.
CASE(reuse_a_gid_index) {
    open_device();
    struct ibv_qp_attr attributes = toward(0x200);
    MUST(try_rtr(attributes) == 0 && system(argument) == 0);
    unsigned awaited = 1 << IBV_EVENT_PORT_ERR | 1 << IBV_EVENT_PORT_ACTIVE | 1 << IBV_EVENT_GID_CHANGE;
    while (awaited)
        awaited &= ~(1u << next_event());
    MUST(try_rtr(attributes) != 0);
}

CASE(change_timeout_in_rts) {
    open_device();
    struct ibv_qp *qp = new_qp(IBV_QPT_RC, 1, NULL);
    to_rts(qp, toward(qp->qp_num), PSN);
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTS, .timeout = 20};
    MUST(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_TIMEOUT) == EINVAL);
    MUST(ibv_query_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_TIMEOUT, &(struct ibv_qp_init_attr){0}) == 0);
    MUST(attributes.qp_state == IBV_QPS_RTS && attributes.timeout == toward(0).timeout);
}

CASE(post_out_of_turn) {
    open_device();
    struct ibv_qp *qp = new_qp(IBV_QPT_RC, 4, NULL);
    MUST(post_receive(qp) == EINVAL);
    to_init(qp, 0);
    for (int count = 0; count < 4; count++)
        MUST(post_receive(qp) == 0);
    MUST(post_receive(qp) == ENOMEM);
}

// The second call of each is to fail.
CASE(fail_once) {
    struct ibv_port_attr port;
    open_device();
    MUST(!ibv_alloc_pd(context) && errno == ENOMEM);
    MUST(ibv_alloc_pd(context));
    for (int call = 1; call <= 3; call++) {
        MUST(ibv_query_port(context, 1, &port) == (call == 2 ? EIO : 0));
        struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
        MUST(call == 2 ? !cq && errno == EAGAIN : cq != NULL);
    }
}
