#include "bytecheck.h"

#include <stdlib.h>

// Word 1 of the responder's area is the target, and results go to word 1 of the requester's.
#define GUARD_WORD 0xa5a5a5a5a5a5a5a5

static struct area word_area(uint64_t initial) {
    require(side.device.orig_attr.atomic_cap != IBV_ATOMIC_NONE, "atomics");
    struct area area = registered_area(0, ALL_ACCESS);
    memcpy(area.bytes, (uint64_t[]){GUARD_WORD, initial, GUARD_WORD}, 24);
    meet();
    return area;
}

static uint64_t guarded_word(const struct area *area) {
    const volatile uint64_t *words = (uint64_t *)area->bytes;
    MUST_EQUAL(words[0], GUARD_WORD);
    MUST_EQUAL(words[2], GUARD_WORD);
    return words[1];
}

static void post_atomic(struct link *link, const struct area *area, int result_word,
                        struct remote target, enum ibv_wr_opcode opcode, uint64_t compare_or_add,
                        uint64_t swap) {
    struct ibv_sge result = {area->address + 8 * result_word, 8, area->mr->lkey};
    post_send(link, &(struct ibv_send_wr){
                        .sg_list = &result,
                        .num_sge = 1,
                        .opcode = opcode,
                        .send_flags = IBV_SEND_SIGNALED,
                        .wr.atomic = {target.address + 8, compare_or_add, swap, target.rkey},
                    });
}

static void check_results(struct link link) {
    static const struct {
        bool is_add;
        uint64_t operand, swap, after;
    } steps[] = {
        {true, 0, 0, 0x0102030405060708},
        {true, 0xff, 0, 0x0102030405060807},
        {false, 0x0102030405060708, 1, 0x0102030405060807},
        {false, 0x0102030405060807, UINT64_MAX - 1, UINT64_MAX - 1},
        {true, 5, 0, 3},
        {false, 3 + (1ull << 32), 9, 3},
    };
    uint64_t before = steps[0].after;
    struct area area = word_area(side.is_requester ? 0 : before);
    for (size_t i = 0; i < COUNT(steps); before = steps[i++].after) {
        if (side.is_requester) {
            enum ibv_wr_opcode opcode =
                steps[i].is_add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
            post_atomic(&link, &area, 1, area.peer, opcode, steps[i].operand, steps[i].swap);
            await_success(&link, steps[i].is_add ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP);
        }
        meet();
        MUST_EQUAL(guarded_word(&area), side.is_requester ? before : steps[i].after);
        meet();
    }
    close_link(&link);
    release(&area);
}

void check_atomics(void) { check_results(connect_rc()); }
void check_xrc_atomics(void) { check_results(connect_xrc()); }

enum {
    LINKS = 3,
    IN_FLIGHT = 8,
    ROUNDS = 150,
    FIRST_RESULT = 8,
    MOST_TICKETS = ROUNDS * (LINKS * IN_FLIGHT + 2)
};

struct tickets {
    uint32_t count;
    uint32_t numbers[MOST_TICKETS];
};

// Takes tickets by fetch-and-add on all links at once, then tries for one by compare-and-swap.
static void take_tickets(struct link *links, struct area *area, struct remote counter,
                         struct tickets *taken) {
    const volatile uint64_t *words = (uint64_t *)area->bytes;
    for (int i = 0; i < LINKS * IN_FLIGHT; i++)
        post_atomic(&links[i % LINKS], area, FIRST_RESULT + i, counter, IBV_WR_ATOMIC_FETCH_AND_ADD,
                    1, 0);
    uint64_t next = 0;
    for (int i = 0; i < LINKS * IN_FLIGHT; i++) {
        await_success(&links[i % LINKS], IBV_WC_FETCH_ADD);
        taken->numbers[taken->count++] = words[FIRST_RESULT + i];
        if (words[FIRST_RESULT + i] >= next) next = words[FIRST_RESULT + i] + 1;
    }
    post_atomic(links, area, FIRST_RESULT, counter, IBV_WR_ATOMIC_CMP_AND_SWP, next, next + 1);
    await_success(links, IBV_WC_COMP_SWAP);
    if (words[FIRST_RESULT] == next) taken->numbers[taken->count++] = next;
}

// Both processes draw from one counter. Every number must be drawn exactly once.
void check_contended_atomics(void) {
    static struct tickets ours, theirs;
    struct area area = word_area(0);
    struct link remote[LINKS], local[LINKS];
    for (int i = 0; i < LINKS; i++) remote[i] = connect_rc(), local[i] = connect_loopback();
    struct remote counter =
        side.is_requester ? area.peer : (struct remote){area.address, area.mr->rkey};
    for (int round = 0; round < ROUNDS; round++) {
        meet();
        take_tickets(side.is_requester ? remote : local, &area, counter, &ours);
        if (!side.is_requester && side.device.orig_attr.atomic_cap == IBV_ATOMIC_GLOB)
            ours.numbers[ours.count++] =
                __atomic_fetch_add((uint64_t *)area.bytes + 1, 1, __ATOMIC_SEQ_CST);
    }
    exchange(&ours, &theirs, sizeof ours);

    static bool is_drawn[2 * MOST_TICKETS];
    uint32_t total = ours.count + theirs.count;
    for (uint32_t i = 0; i < total; i++) {
        uint32_t number = i < ours.count ? ours.numbers[i] : theirs.numbers[i - ours.count];
        if (number >= total || is_drawn[number])
            fail("ticket %u of %u is out of range or a repeat", number, total);
        is_drawn[number] = true;
    }
    MUST_EQUAL(guarded_word(&area), side.is_requester ? 0 : total);
    for (int i = 0; i < LINKS; i++) close_link(&remote[i]), close_link(&local[i]);
    release(&area);
}

void check_atomic_write(void) {
    static const uint64_t value = 0x1122334455667788;
    struct link link = connect_link((struct link){IBV_QPT_RC, .is_extended = true,
                                                  .more_operations = IBV_QP_EX_WITH_ATOMIC_WRITE});
    // A bit of the kernel's, which verbs.h does not name.
    require(side.device.device_cap_flags_ex & 1ull << 40, "atomic writes");
    struct area area = word_area(0);
    if (side.is_requester) {
        struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(link.qp);
        ibv_wr_start(qp);
        qp->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_atomic_write(qp, area.peer.rkey, area.peer.address + 8, &value);
        SUCCEED(ibv_wr_complete(qp));
        await_success(&link, IBV_WC_ATOMIC_WRITE);
    }
    close_link(&link);
    MUST_EQUAL(guarded_word(&area), side.is_requester ? 0 : value);
    release(&area);
}
