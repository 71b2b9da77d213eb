// Memory windows. The region beneath grants no remote access of its own.
#include "bytecheck.h"

enum {
    LARGEST = 65537,
    UNCOVERED = 1000,
    WINDOW_ACCESS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE
};

// Binds `window` to all of the area but its last bytes, and gives the peer its key.
static uint32_t bind_window(struct link *link, struct area *area, struct ibv_mw *window) {
    struct ibv_mw_bind_info range = {area->mr, area->address, area->size - UNCOVERED,
                                     WINDOW_ACCESS};
    if (window->type == IBV_MW_TYPE_1) {
        SUCCEED(ibv_bind_mw(link->qp, window, &(struct ibv_mw_bind){0, IBV_SEND_SIGNALED, range}));
    } else {
        struct ibv_send_wr request = {.opcode = IBV_WR_BIND_MW,
                                      .send_flags = IBV_SEND_SIGNALED,
                                      .bind_mw = {window, ibv_inc_rkey(window->rkey), range}};
        post_send(link, &request);
        window->rkey = request.bind_mw.rkey;
    }
    await_success(link, IBV_WC_BIND_MW);
    exchange(&window->rkey, &area->peer.rkey, sizeof window->rkey);
    return area->peer.rkey;
}

void check_window_1(void) {
    require(side.device.orig_attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW, "memory windows");
    struct area area = registered_area(LARGEST, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct link link = connect_rc();
    struct ibv_mw *window = ibv_alloc_mw(side.pd, IBV_MW_TYPE_1);
    MUST(window);
    uint32_t old_key = bind_window(&link, &area, window), key = bind_window(&link, &area, window);
    sweep(&link, &area, LARGEST);
    close_link(&link);

    uint64_t end = area.peer.address + area.size - UNCOVERED;
    // Soft-RoCE lets a write run past the end of a window, up to that of its region.
    if (!side.spares_soft_roce)
        expect_refusal(connect_rc(), &area, IBV_WR_RDMA_WRITE, (struct remote){end - 7, key}, 8);
    expect_refusal(connect_rc(), &area, IBV_WR_RDMA_WRITE,
                   (struct remote){area.peer.address, old_key}, 8);
    SUCCEED(ibv_dealloc_mw(window));
    release(&area);
}

static void check_invalidation(struct area *area, bool is_remote) {
    struct link link = connect_rc();
    struct ibv_mw *window = ibv_alloc_mw(side.pd, IBV_MW_TYPE_2);
    MUST(window);
    uint32_t peer_key = bind_window(&link, area, window);
    sweep(&link, area, LARGEST);
    if (is_remote) {
        uint32_t key = side.is_requester ? peer_key : window->rkey;
        transfer(&link, area,
                 (struct message){IBV_WR_SEND_WITH_INV, 5000, 3, .invalidate_rkey = key});
    }
    if (!is_remote || side.is_requester) {
        post_send(&link, &(struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV,
                                               .send_flags = IBV_SEND_SIGNALED,
                                               .invalidate_rkey = window->rkey});
        await_success(&link, IBV_WC_LOCAL_INV);
    }
    expect_refusal(link, area, IBV_WR_RDMA_WRITE, area->peer, 8);
    SUCCEED(ibv_dealloc_mw(window));
}

void check_window_2(void) {
    unsigned either = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    require(side.device.orig_attr.device_cap_flags & either, "type 2 memory windows");
    struct area area = registered_area(LARGEST, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    check_invalidation(&area, false);
    check_invalidation(&area, true);
    release(&area);
}
