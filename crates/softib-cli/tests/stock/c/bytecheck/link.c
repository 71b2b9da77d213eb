#include "bytecheck.h"

#include <fcntl.h>
#include <sched.h>
#include <time.h>

// The first PSN is about to wrap.
enum { QKEY = 0x11223344, FIRST_PSN = 0xfffff0, PATIENCE_SECONDS = 60 };

struct endpoint {
    uint32_t qpn, srqn;
    uint16_t lid, mtu, reads;
    union ibv_gid gid;
};

static void create_cq(struct link *link) {
    if (!link->is_extended) {
        MUST(link->cq = ibv_create_cq(side.context, 2 * DEPTH, NULL, NULL, 0));
        return;
    }
    struct ibv_cq_init_attr_ex attributes = {
        .cqe = 2 * DEPTH,
        .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM |
                    IBV_WC_EX_WITH_SRC_QP,
    };
    link->cq_ex = ibv_create_cq_ex(side.context, &attributes);
    require(link->cq_ex || errno != EOPNOTSUPP, "extended completion queues");
    MUST(link->cq = ibv_cq_ex_to_cq(link->cq_ex));
}

static void create_xrc_target(struct link *link) {
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                        O_CREAT};
    MUST(link->xrcd = ibv_open_xrcd(side.context, &domain));
    struct ibv_srq_init_attr_ex srq = {
        .attr = {DEPTH, MAX_PIECES},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = side.pd,
        .xrcd = link->xrcd,
        .cq = link->cq,
    };
    MUST(link->srq = ibv_create_srq_ex(side.context, &srq));
    struct ibv_qp_init_attr_ex qp = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = link->xrcd};
    MUST(link->qp = ibv_create_qp_ex(side.context, &qp));
}

static void create_qp(struct link *link) {
    if (link->has_srq) {
        require(side.device.orig_attr.max_srq > 0, "shared receive queues");
        MUST(link->srq = ibv_create_srq(
                 side.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, MAX_PIECES + 1}}));
    }
    struct ibv_qp_init_attr_ex attributes = {
        .send_cq = link->cq,
        .srq = link->srq,
        .qp_type = link->type,
        .cap = {.max_send_wr = DEPTH, .max_send_sge = MAX_PIECES, .max_inline_data = MAX_INLINE},
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = side.pd,
    };
    if (link->type != IBV_QPT_XRC_SEND) {
        attributes.recv_cq = link->cq;
        attributes.cap.max_recv_wr = DEPTH;
        attributes.cap.max_recv_sge = MAX_PIECES + 1;
    }
    if (link->is_extended) {
        attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attributes.send_ops_flags =
            IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | link->more_operations;
        if (link->type == IBV_QPT_RC)
            attributes.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE |
                                         IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                         IBV_QP_EX_WITH_RDMA_READ;
    }
    link->qp = ibv_create_qp_ex(side.context, &attributes);
    if (link->is_extended) require(link->qp || errno != EOPNOTSUPP, "these ibv_wr_* operations");
    MUST(link->qp);
}

static struct endpoint create(struct link *link) {
    create_cq(link);
    if (link->type == IBV_QPT_XRC_SEND && !side.is_requester) create_xrc_target(link);
    else create_qp(link);
    struct endpoint ours = {link->qp->qp_num,
                            0,
                            side.port.lid,
                            side.port.active_mtu,
                            side.device.orig_attr.max_qp_rd_atom,
                            side.gid};
    if (link->xrcd) SUCCEED(ibv_get_srq_num(link->srq, &ours.srqn));
    return ours;
}

static struct ibv_ah_attr path_to(const struct endpoint *peer) {
    struct ibv_ah_attr path = {.dlid = peer->lid, .port_num = 1};
    path.is_global = side.port.link_layer == IBV_LINK_LAYER_ETHERNET;
    path.grh =
        (struct ibv_global_route){.dgid = peer->gid, .sgid_index = side.gid_index, .hop_limit = 64};
    return path;
}

static void move(struct link *link, struct ibv_qp_attr *attributes, enum ibv_qp_state state,
                 int mask) {
    attributes->qp_state = state;
    SUCCEED(ibv_modify_qp(link->qp, attributes, IBV_QP_STATE | mask));
}

static void make_ready(struct link *link, const struct endpoint *peer) {
    link->peer_qpn = peer->qpn;
    link->peer_srqn = peer->srqn;
    struct ibv_qp_attr attributes = {
        .port_num = 1,
        .qkey = QKEY,
        .qp_access_flags = ALL_ACCESS & ~IBV_ACCESS_LOCAL_WRITE,
        .ah_attr = path_to(peer),
        .dest_qp_num = peer->qpn,
        .rq_psn = FIRST_PSN,
        .sq_psn = FIRST_PSN,
        .path_mtu = peer->mtu < side.port.active_mtu ? peer->mtu : side.port.active_mtu,
        .max_dest_rd_atomic = 8,
        .max_rd_atomic = peer->reads < 8 ? peer->reads : 8,
        .min_rnr_timer = 12,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    enum ibv_qp_type type = link->qp->qp_type;
    int init = IBV_QP_PKEY_INDEX | IBV_QP_PORT, receive = 0, send = IBV_QP_SQ_PSN;
    if (type == IBV_QPT_UD) {
        init |= IBV_QP_QKEY;
        MUST(link->ah = ibv_create_ah(side.pd, &attributes.ah_attr));
    } else {
        init |= IBV_QP_ACCESS_FLAGS;
        receive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    }
    if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV)
        receive |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
        send |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    move(link, &attributes, IBV_QPS_INIT, init);
    move(link, &attributes, IBV_QPS_RTR, receive);
    if (type != IBV_QPT_XRC_RECV) move(link, &attributes, IBV_QPS_RTS, send);
}

struct link connect_link(struct link link) {
    struct endpoint ours = create(&link), peer;
    exchange(&ours, &peer, sizeof ours);
    make_ready(&link, &peer);
    meet();
    return link;
}

struct link connect_rc(void) {
    return connect_link((struct link){IBV_QPT_RC});
}

struct link connect_xrc(void) {
    require(side.device.orig_attr.device_cap_flags & IBV_DEVICE_XRC, "XRC");
    return connect_link((struct link){IBV_QPT_XRC_SEND});
}

struct link connect_loopback(void) {
    struct link link = {IBV_QPT_RC};
    struct endpoint ours = create(&link);
    make_ready(&link, &ours);
    return link;
}

void close_link(struct link *link) {
    meet();
    SUCCEED(ibv_destroy_qp(link->qp));
    if (link->ah) SUCCEED(ibv_destroy_ah(link->ah));
    if (link->srq) SUCCEED(ibv_destroy_srq(link->srq));
    if (link->xrcd) SUCCEED(ibv_close_xrcd(link->xrcd));
    SUCCEED(ibv_destroy_cq(link->cq));
}

static void post_extended(struct link *link, const struct ibv_send_wr *request) {
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(link->qp);
    uint64_t address = request->wr.rdma.remote_addr;
    uint32_t rkey = request->wr.rdma.rkey;
    ibv_wr_start(qp);
    qp->wr_id = request->wr_id;
    qp->wr_flags = request->send_flags & ~IBV_SEND_INLINE;
    switch (request->opcode) {
    case IBV_WR_SEND: ibv_wr_send(qp); break;
    case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(qp, request->imm_data); break;
    case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, rkey, address); break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(qp, rkey, address, request->imm_data);
        break;
    case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, rkey, address); break;
    default: fail("opcode %d has no extended form here", request->opcode);
    }
    if (link->ah) ibv_wr_set_ud_addr(qp, link->ah, link->peer_qpn, QKEY);
    bool is_inline = request->send_flags & IBV_SEND_INLINE;
    if (is_inline && request->num_sge == 1) {
        ibv_wr_set_inline_data(qp, (void *)request->sg_list->addr, request->sg_list->length);
    } else if (is_inline) {
        struct ibv_data_buf list[MAX_PIECES];
        for (int i = 0; i < request->num_sge; i++)
            list[i] =
                (struct ibv_data_buf){(void *)request->sg_list[i].addr, request->sg_list[i].length};
        ibv_wr_set_inline_data_list(qp, request->num_sge, list);
    } else {
        ibv_wr_set_sge_list(qp, request->num_sge, request->sg_list);
    }
    SUCCEED(ibv_wr_complete(qp));
}

void post_send(struct link *link, struct ibv_send_wr *request) {
    if (link->is_extended) return post_extended(link, request);
    if (link->ah) request->wr.ud = (typeof(request->wr.ud)){link->ah, link->peer_qpn, QKEY};
    if (link->type == IBV_QPT_XRC_SEND) request->qp_type.xrc.remote_srqn = link->peer_srqn;
    struct ibv_send_wr *refused;
    SUCCEED(ibv_post_send(link->qp, request, &refused));
}

void post_receive(struct link *link, struct ibv_sge *list, int count, uint64_t id) {
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = list, .num_sge = count}, *refused;
    SUCCEED(link->srq ? ibv_post_srq_recv(link->srq, &request, &refused)
                      : ibv_post_recv(link->qp, &request, &refused));
}

static int poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc) {
    int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){});
    if (error) return error == ENOENT ? 0 : -1;
    *wc = (struct ibv_wc){
        .wr_id = cq->wr_id,
        .status = cq->status,
        .opcode = ibv_wc_read_opcode(cq),
        .byte_len = ibv_wc_read_byte_len(cq),
        .imm_data = ibv_wc_read_imm_data(cq),
        .qp_num = ibv_wc_read_qp_num(cq),
        .src_qp = ibv_wc_read_src_qp(cq),
        .wc_flags = ibv_wc_read_wc_flags(cq),
    };
    ibv_end_poll(cq);
    return 1;
}

struct ibv_wc await_completion(struct link *link) {
    struct ibv_wc wc;
    for (time_t deadline = time(NULL) + PATIENCE_SECONDS; time(NULL) < deadline; sched_yield()) {
        int count = link->cq_ex ? poll_extended(link->cq_ex, &wc) : ibv_poll_cq(link->cq, 1, &wc);
        MUST(count >= 0);
        if (count) return wc;
    }
    fail("no completion in %d s", PATIENCE_SECONDS);
}

struct ibv_wc await_success(struct link *link, enum ibv_wc_opcode opcode) {
    struct ibv_wc wc = await_completion(link);
    if (wc.status) fail("completed with %s", ibv_wc_status_str(wc.status));
    MUST_EQUAL(wc.opcode, opcode);
    MUST_EQUAL(wc.qp_num, link->qp->qp_num);
    return wc;
}
