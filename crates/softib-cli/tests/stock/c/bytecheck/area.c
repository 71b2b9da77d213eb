#include "bytecheck.h"

#include <sys/mman.h>

enum { GUARD_SIZE = 64, PAGE = 4096 };

struct area map_area(uint32_t largest_message) {
    struct area area = {.size = (largest_message / PAGE + 3) * PAGE};
    area.bytes = mmap(NULL, area.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(area.bytes != MAP_FAILED);
    return area;
}

struct area registered_area(uint32_t largest_message, int access) {
    struct area area = map_area(largest_message);
    publish(&area, ibv_reg_mr(side.pd, area.bytes, area.size, access), (uintptr_t)area.bytes);
    return area;
}

void publish(struct area *area, struct ibv_mr *mr, uint64_t address) {
    if (!mr) fail("cannot register memory: %m");
    area->mr = mr;
    area->address = address;
    exchange(&(struct remote){address, mr->rkey}, &area->peer, sizeof area->peer);
}

void release(struct area *area) {
    SUCCEED(ibv_dereg_mr(area->mr));
    if (area->dm) SUCCEED(ibv_free_dm(area->dm));
    MUST(!munmap(area->bytes, area->size));
}

uint32_t scramble(uint32_t value) {
    value = (value ^ value >> 15) * 0x2c1b3c6d;
    value = (value ^ value >> 12) * 0x297a2d39;
    return value ^ value >> 15;
}

// It has no period that a misplaced packet or page could hide in.
static inline uint8_t pattern(uint32_t position, uint32_t seed) {
    uint32_t value = (position + seed * 0x9e3779b1) * 0x2c1b3c6d;
    return (value ^ value >> 15) * 0x297a2d39 >> 24;
}

struct layout lay_out(uint32_t start, uint32_t size, int count, uint32_t seed) {
    // No piece is empty: some adapters take a length of zero to mean 2 GiB.
    struct layout layout = {.count = size < (uint32_t)count ? (int)size : count};
    uint32_t offset = start + GUARD_SIZE + scramble(seed) % PAGE;
    for (int piece = 0; piece < layout.count; piece++) {
        uint32_t later = layout.count - piece - 1, random = scramble(seed * MAX_PIECES + piece);
        uint32_t length = later ? 1 + random % (size - later) : size;
        layout.pieces[piece].offset = offset;
        layout.pieces[piece].length = length;
        offset += length + 1 + random % 61;
        size -= length;
    }
    layout.end = offset + GUARD_SIZE;
    return layout;
}

void list_pieces(const struct area *area, const struct layout *layout, struct ibv_sge *list) {
    for (int piece = 0; piece < layout->count; piece++)
        list[piece] = (struct ibv_sge){area->address + layout->pieces[piece].offset,
                                       layout->pieces[piece].length, area->mr->lkey};
}

// Device memory is copied in whole words, as some adapters demand.
static size_t in_words(size_t size) { return (size + 7) & ~7ul; }

void fill(struct area *area, uint32_t start, const struct layout *layout, uint32_t size,
          uint32_t seed) {
    MUST(layout->end <= area->size);
    memset(area->bytes + start, GUARD, layout->end - start);
    uint32_t position = 0;
    for (int piece = 0; piece < layout->count; piece++) {
        uint8_t *bytes = area->bytes + layout->pieces[piece].offset;
        for (uint32_t i = 0; i < layout->pieces[piece].length && position < size; i++)
            bytes[i] = pattern(position++, seed);
    }
    if (area->dm) SUCCEED(ibv_memcpy_to_dm(area->dm, 0, area->bytes, in_words(layout->end)));
}

static void verify_guard(const struct area *area, uint32_t from, uint32_t to) {
    for (uint32_t offset = from; offset < to; offset++)
        if (area->bytes[offset] != GUARD)
            fail("the guard byte at offset %u, in %u..%u, became %#x", offset, from, to,
                 area->bytes[offset]);
}

void verify(struct area *area, uint32_t start, const struct layout *layout, uint32_t size,
            uint32_t seed) {
    if (area->dm) SUCCEED(ibv_memcpy_from_dm(area->bytes, area->dm, 0, in_words(layout->end)));
    uint32_t position = 0, offset = start;
    for (int piece = 0; piece < layout->count; piece++) {
        verify_guard(area, offset, layout->pieces[piece].offset);
        offset = layout->pieces[piece].offset;
        for (uint32_t end = offset + layout->pieces[piece].length; offset < end && position < size;
             offset++, position++)
            if (area->bytes[offset] != pattern(position, seed))
                fail("byte %u of the message, in piece %d, is %#x, not %#x", position, piece,
                     area->bytes[offset], pattern(position, seed));
    }
    verify_guard(area, offset, layout->end);
}
