// Many requests in flight at once.
#include "bytecheck.h"

#include <stdio.h>

struct slot {
    enum ibv_wr_opcode opcode;
    uint32_t start, size, seed;
    struct layout local, remote;
};

enum { SLOT_MARGIN = 8192 };

static void post_slots(struct link *link, struct area *area, struct slot *slots, int count) {
    struct ibv_send_wr requests[DEPTH];
    struct ibv_sge lists[DEPTH][MAX_PIECES];
    for (int i = 0; i < count; i++) {
        list_pieces(area, &slots[i].local, lists[i]);
        requests[i] = (struct ibv_send_wr){
            .wr_id = i,
            .next = i + 1 < count ? &requests[i + 1] : NULL,
            .opcode = slots[i].opcode,
            .sg_list = lists[i],
            .num_sge = slots[i].local.count,
            .send_flags = i % 4 == 3 ? IBV_SEND_SIGNALED : 0,
            .wr.rdma = {area->peer.address + slots[i].remote.pieces[0].offset, area->peer.rkey},
        };
    }
    post_send(link, requests);
    for (int i = 3; i < count; i += 4) {
        struct ibv_wc wc = await_completion(link);
        if (wc.status) fail("completed with %s", ibv_wc_status_str(wc.status));
        MUST_EQUAL(wc.wr_id, i);
    }
}

// Posts `count` requests as one list, of which every fourth is signalled, and checks them all.
static void run_batch(struct link *link, struct area *area, struct slot *slots, int count) {
    for (struct slot *slot = slots; slot < slots + count; slot++) {
        slot->local = lay_out(slot->start, slot->size, 1 + slot->seed % MAX_PIECES, slot->seed);
        slot->remote = lay_out(slot->start, slot->size, 1, ~slot->seed);
        bool is_source = side.is_requester != (slot->opcode == IBV_WR_RDMA_READ);
        fill(area, slot->start, side.is_requester ? &slot->local : &slot->remote,
             is_source ? slot->size : 0, slot->seed);
        if (!side.is_requester && slot->opcode == IBV_WR_SEND) {
            struct ibv_sge piece;
            list_pieces(area, &slot->remote, &piece);
            post_receive(link, &piece, slot->remote.count, slot->seed);
        }
    }
    meet();
    if (side.is_requester) post_slots(link, area, slots, count);
    meet();
    for (struct slot *slot = slots; slot < slots + count; slot++) {
        snprintf(side.step, sizeof side.step, "request %u: opcode %d, %u bytes", slot->seed,
                 slot->opcode, slot->size);
        if (!side.is_requester && slot->opcode == IBV_WR_SEND)
            MUST_EQUAL(await_success(link, IBV_WC_RECV).wr_id, slot->seed);
        verify(area, slot->start, side.is_requester ? &slot->local : &slot->remote, slot->size,
               slot->seed);
    }
}

void check_pipeline(void) {
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    enum { BATCHES = 20, LARGEST = 1 << 16, STRIDE = LARGEST + SLOT_MARGIN };
    struct link link = connect_rc();
    struct area area = registered_area(DEPTH * STRIDE, ALL_ACCESS);
    struct slot slots[DEPTH];
    for (uint32_t seed = 0; seed < BATCHES * DEPTH; seed++) {
        uint32_t random = scramble(seed), size = scramble(random) % (LARGEST >> random % 13);
        slots[seed % DEPTH] = (struct slot){opcodes[random % 3], seed % DEPTH * STRIDE, size, seed};
        if (seed % DEPTH == DEPTH - 1) run_batch(&link, &area, slots, DEPTH);
    }
    close_link(&link);
    release(&area);
}

// 1 GiB, half written and half read.
void check_bulk(void) {
    enum { BATCH = 16, STRIDE = MIB + SLOT_MARGIN };
    struct link link = connect_rc();
    struct area area = registered_area(BATCH * STRIDE, ALL_ACCESS);
    struct slot slots[BATCH];
    for (uint32_t seed = 0; seed < 1024; seed++) {
        enum ibv_wr_opcode opcode = seed / 2 % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
        slots[seed % BATCH] = (struct slot){opcode, seed % BATCH * STRIDE, MIB, seed};
        if (seed % BATCH == BATCH - 1) run_batch(&link, &area, slots, BATCH);
    }
    close_link(&link);
    release(&area);
}

// A fenced write of what a read is still fetching carries the fetched bytes.
void check_fence(void) {
    enum { SIZE = 300001, SECOND = SIZE + SLOT_MARGIN, SEED = 1 };
    struct link link = connect_rc();
    struct area area = registered_area(2 * SECOND, ALL_ACCESS);
    struct layout first = lay_out(0, SIZE, 1, SEED), second = lay_out(SECOND, SIZE, 1, SEED);
    fill(&area, 0, &first, side.is_requester ? 0 : SIZE, SEED);
    fill(&area, SECOND, &second, 0, SEED);
    meet();
    if (side.is_requester) {
        struct ibv_sge piece;
        list_pieces(&area, &first, &piece);
        struct ibv_send_wr write =
                               {
                                   .sg_list = &piece,
                                   .num_sge = 1,
                                   .opcode = IBV_WR_RDMA_WRITE,
                                   .send_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED,
                                   .wr.rdma = {area.peer.address + second.pieces[0].offset,
                                               area.peer.rkey},
                               },
                           read = {
                               .next = &write,
                               .sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .wr.rdma = {area.peer.address + first.pieces[0].offset,
                                           area.peer.rkey},
                           };
        post_send(&link, &read);
        await_success(&link, IBV_WC_RDMA_WRITE);
    }
    close_link(&link);
    verify(&area, 0, &first, SIZE, SEED);
    verify(&area, SECOND, &second, side.is_requester ? 0 : SIZE, SEED);
    release(&area);
}
