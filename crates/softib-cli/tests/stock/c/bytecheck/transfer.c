#include "bytecheck.h"

#include <stdio.h>

// Room in a receive beyond the message, which must stay as it was.
enum { SLACK = 19 };

static bool is_send(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
           opcode == IBV_WR_SEND_WITH_INV;
}

static bool has_immediate(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

// Nothing tells the requester when a UC write has landed, so an empty send follows it.
static bool needs_marker(const struct link *link, struct message message) {
    return link->type == IBV_QPT_UC && message.opcode == IBV_WR_RDMA_WRITE;
}

static struct layout responder_layout(struct message message, uint32_t seed) {
    if (!is_send(message.opcode)) return lay_out(0, message.size, 1, ~seed);
    return lay_out(0, message.size + seed % 3 * SLACK, MAX_PIECES + 1 - message.pieces, ~seed);
}

static void request(struct link *link, struct area *area, struct message message, uint32_t seed) {
    bool is_read = message.opcode == IBV_WR_RDMA_READ;
    struct layout layout = lay_out(0, message.size, message.pieces, seed);
    struct ibv_sge list[MAX_PIECES];
    list_pieces(area, &layout, list);
    fill(area, 0, &layout, is_read ? 0 : message.size, seed);
    struct ibv_send_wr request = {
        .wr_id = seed,
        .sg_list = list,
        .num_sge = layout.count,
        .opcode = message.opcode,
        .send_flags = IBV_SEND_SIGNALED | (message.is_inline ? IBV_SEND_INLINE : 0),
        .imm_data =
            message.opcode == IBV_WR_SEND_WITH_INV ? message.invalidate_rkey : scramble(seed),
        .wr.rdma = {area->peer.address + responder_layout(message, seed).pieces[0].offset,
                    area->peer.rkey},
    };
    for (int piece = 0; message.is_inline && piece < layout.count; piece++)
        list[piece] = (struct ibv_sge){(uintptr_t)area->bytes + layout.pieces[piece].offset,
                                       list[piece].length};
    meet();

    post_send(link, &request);
    // Inline data is the caller's again as soon as it is posted.
    if (message.is_inline) fill(area, 0, &layout, 0, seed);
    enum ibv_wc_opcode opcode = is_read                   ? IBV_WC_RDMA_READ
                                : is_send(message.opcode) ? IBV_WC_SEND
                                                          : IBV_WC_RDMA_WRITE;
    struct ibv_wc wc = await_success(link, opcode);
    MUST_EQUAL(wc.wr_id, seed);
    if (is_read) MUST_EQUAL(wc.byte_len, message.size);
    if (needs_marker(link, message)) {
        post_send(link,
                  &(struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED});
        await_success(link, IBV_WC_SEND);
    }
    meet();
    verify(area, 0, &layout, message.is_inline ? 0 : message.size, seed);
}

static void check_receive(struct link *link, struct message message, uint32_t seed) {
    bool is_write = message.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    struct ibv_wc wc = await_success(link, is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
    MUST_EQUAL(wc.wr_id, seed);
    MUST_EQUAL(wc.byte_len,
               needs_marker(link, message) ? 0 : message.size + (link->ah ? GRH_SIZE : 0));
    MUST_EQUAL(!!(wc.wc_flags & IBV_WC_WITH_IMM), has_immediate(message.opcode));
    // Soft-RoCE does not set this flag.
    if (!side.spares_soft_roce)
        MUST_EQUAL(!!(wc.wc_flags & IBV_WC_WITH_INV), message.opcode == IBV_WR_SEND_WITH_INV);
    if (has_immediate(message.opcode)) MUST_EQUAL(wc.imm_data, scramble(seed));
    if (message.opcode == IBV_WR_SEND_WITH_INV)
        MUST_EQUAL(wc.invalidated_rkey, message.invalidate_rkey);
    if (link->ah) MUST_EQUAL(wc.src_qp, link->peer_qpn);
}

static void respond(struct link *link, struct area *area, struct message message, uint32_t seed) {
    struct layout layout = responder_layout(message, seed);
    fill(area, 0, &layout, message.opcode == IBV_WR_RDMA_READ ? message.size : 0, seed);
    bool receives =
        is_send(message.opcode) || has_immediate(message.opcode) || needs_marker(link, message);
    if (receives) {
        struct ibv_sge list[MAX_PIECES + 1] = {
            {area->address + layout.end, GRH_SIZE, area->mr->lkey}};
        int first = link->ah ? 1 : 0;
        list_pieces(area, &layout, list + first);
        post_receive(link, list, is_send(message.opcode) ? first + layout.count : 0, seed);
    }
    meet();

    // Half of the messages, and all one-sided ones, must arrive while this process calls nothing.
    bool polls = receives && scramble(seed) % 2;
    if (!polls) meet();
    if (receives) check_receive(link, message, seed);
    verify(area, 0, &layout, message.size, seed);
    if (polls) meet();
}

void transfer(struct link *link, struct area *area, struct message message) {
    static uint32_t seed;
    seed++;
    snprintf(side.step, sizeof side.step, "message %u: opcode %d, %u bytes, %d pieces%s", seed,
             message.opcode, message.size, message.pieces, message.is_inline ? ", inline" : "");
    (side.is_requester ? request : respond)(link, area, message, seed);
}

void sweep(struct link *link, struct area *area, uint32_t largest) {
    static const uint32_t sizes[] = {
        0,          1,    2,     3,     4,     7,     8,     9,      63,   64,          65,
        MAX_INLINE, 255,  256,   257,   1023,  1024,  1025,  2048,   4095, 4096,        4097,
        8191,       8192, 12289, 32768, 65535, 65536, 65537, 262147, MIB,  4 * MIB + 1, 16 * MIB,
    };
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
                                                 IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                                                 IBV_WR_RDMA_READ};
    int opcode_count = link->type == IBV_QPT_UD ? 2 : link->type == IBV_QPT_UC ? 4 : 5;
    for (size_t i = 0; i < COUNT(sizes) && sizes[i] <= largest && sizes[i] <= side.max_size; i++) {
        for (int j = 0; j < opcode_count; j++) {
            int pieces = 2 + (i + j) % (MAX_PIECES - 1);
            transfer(link, area, (struct message){opcodes[j], sizes[i], 1});
            // Soft-RoCE gets the length wrong for ibv_wr_* with lists or inline data.
            if (link->is_extended && side.spares_soft_roce) continue;
            transfer(link, area, (struct message){opcodes[j], sizes[i], pieces});
            if (sizes[i] > MAX_INLINE || opcodes[j] == IBV_WR_RDMA_READ) continue;
            transfer(link, area,
                     (struct message){opcodes[j], sizes[i], pieces - 1, .is_inline = true});
        }
    }
}
