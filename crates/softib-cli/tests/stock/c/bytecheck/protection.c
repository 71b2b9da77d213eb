// Requests that must fail, and touch nothing that they were not granted.
#include "bytecheck.h"

#include <stdio.h>

enum { SIZE = 5000, MARGIN = 1024 };

// Each process has its own pattern all over its area, so a byte moved either way shows.
static struct layout whole(const struct area *area) {
    return (struct layout){1, {{0, area->size}}, area->size};
}

static void paint(struct area *area) {
    struct layout layout = whole(area);
    fill(area, 0, &layout, area->size, side.is_requester);
    meet();
}

static void verify_paint(struct area *area) {
    struct layout layout = whole(area);
    verify(area, 0, &layout, area->size, side.is_requester);
}

static void request_and_expect(struct link *link, enum ibv_wr_opcode opcode, struct ibv_sge piece,
                               struct remote target, enum ibv_wc_status status) {
    if (!side.is_requester) return;
    struct ibv_send_wr request = {
        .sg_list = &piece, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        request.wr.atomic = (typeof(request.wr.atomic)){target.address, 1, 0, target.rkey};
    else request.wr.rdma = (typeof(request.wr.rdma)){target.address, target.rkey};
    post_send(link, &request);
    enum ibv_wc_status found = await_completion(link).status;
    // Soft-RoCE has another status for a bad local key.
    if (side.spares_soft_roce && status == IBV_WC_LOC_PROT_ERR && found == IBV_WC_LOC_QP_OP_ERR)
        return;
    MUST_EQUAL(found, status);
}

void expect_refusal(struct link link, struct area *area, enum ibv_wr_opcode opcode,
                    struct remote target, uint32_t size) {
    snprintf(side.step, sizeof side.step, "refusal: opcode %d, %u bytes at offset %ld, key %#x",
             opcode, size, (long)(target.address - area->peer.address), target.rkey);
    paint(area);
    struct ibv_sge piece = {area->address, size, area->mr->lkey};
    request_and_expect(&link, opcode, piece, target, IBV_WC_REM_ACCESS_ERR);
    close_link(&link);
    verify_paint(area);
}

// Registers the area less a margin at each end, and learns the peer's like region.
static struct area inner_region(const struct area *area, struct ibv_pd *pd, int access) {
    struct area inner = {area->bytes + MARGIN, area->size - 2 * MARGIN};
    publish(&inner, ibv_reg_mr(pd, inner.bytes, inner.size, access), (uintptr_t)inner.bytes);
    return inner;
}

static void check_refusals(struct area *area, enum ibv_wr_opcode opcode, int needed,
                           uint32_t size) {
    struct ibv_pd *other_pd = ibv_alloc_pd(side.context);
    MUST(other_pd);
    struct area open = inner_region(area, side.pd, ALL_ACCESS),
                foreign = inner_region(area, other_pd, ALL_ACCESS),
                closed = inner_region(area, side.pd, ALL_ACCESS & ~needed),
                gone = inner_region(area, side.pd, ALL_ACCESS);
    SUCCEED(ibv_dereg_mr(gone.mr));
    struct remote targets[] = {
        {open.peer.address - 8, open.peer.rkey},
        {open.peer.address + open.size - size + 8, open.peer.rkey},
        {open.peer.address, open.peer.rkey ^ 0x55},
        foreign.peer,
        closed.peer,
        gone.peer,
    };
    for (size_t i = 0; i < COUNT(targets); i++)
        expect_refusal(connect_rc(), area, opcode, targets[i], size);
    SUCCEED(ibv_dereg_mr(open.mr) ?: ibv_dereg_mr(foreign.mr) ?: ibv_dereg_mr(closed.mr) ?: ibv_dealloc_pd(other_pd));
}

void check_remote_protection(void) {
    struct area area = registered_area(SIZE, IBV_ACCESS_LOCAL_WRITE);
    check_refusals(&area, IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, SIZE);
    check_refusals(&area, IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ, SIZE);
    if (side.device.orig_attr.atomic_cap != IBV_ATOMIC_NONE)
        check_refusals(&area, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC, 8);
    release(&area);
}

void check_local_protection(void) {
    struct area area = registered_area(SIZE, ALL_ACCESS);
    struct area open = inner_region(&area, side.pd, ALL_ACCESS),
                read_only = inner_region(&area, side.pd, 0);
    struct {
        enum ibv_wr_opcode opcode;
        struct ibv_sge piece;
    } requests[] = {
        {IBV_WR_RDMA_WRITE, {open.address, 100, open.mr->lkey ^ 0x55}},
        {IBV_WR_RDMA_WRITE, {open.address - 1, 100, open.mr->lkey}},
        {IBV_WR_RDMA_WRITE, {open.address + open.size - 99, 100, open.mr->lkey}},
        {IBV_WR_RDMA_READ, {open.address - 1, 100, open.mr->lkey}},
        {IBV_WR_RDMA_READ, {open.address + open.size - 99, 100, open.mr->lkey}},
        {IBV_WR_RDMA_READ, {read_only.address, 100, read_only.mr->lkey}},
    };
    for (size_t i = 0; i < COUNT(requests); i++) {
        snprintf(side.step, sizeof side.step, "bad request %zu", i);
        struct link link = connect_rc();
        paint(&area);
        request_and_expect(&link, requests[i].opcode, requests[i].piece, area.peer,
                           IBV_WC_LOC_PROT_ERR);
        close_link(&link);
        verify_paint(&area);
    }
    SUCCEED(ibv_dereg_mr(open.mr) ?: ibv_dereg_mr(read_only.mr));
    release(&area);
}

// What the buffer holds afterwards is undefined, but nothing may spill out of it.
void check_short_receive(void) {
    struct area area = registered_area(SIZE, IBV_ACCESS_LOCAL_WRITE);
    struct link link = connect_rc();
    struct layout layout = lay_out(0, side.is_requester ? SIZE : SIZE - 1, 1, 1);
    struct ibv_sge piece;
    list_pieces(&area, &layout, &piece);
    fill(&area, 0, &layout, side.is_requester ? SIZE : 0, 1);
    if (!side.is_requester) post_receive(&link, &piece, 1, 0);
    meet();
    if (side.is_requester) {
        post_send(&link, &(struct ibv_send_wr){.sg_list = &piece,
                                               .num_sge = 1,
                                               .opcode = IBV_WR_SEND,
                                               .send_flags = IBV_SEND_SIGNALED});
    }
    MUST(await_completion(&link).status != IBV_WC_SUCCESS);
    close_link(&link);
    memset(area.bytes + layout.pieces[0].offset, GUARD, piece.length);
    verify(&area, 0, &layout, 0, 1);
    release(&area);
}
