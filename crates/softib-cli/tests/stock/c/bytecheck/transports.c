// Every opcode and size, on each transport and each way of posting.
#include "bytecheck.h"

static void sweep_link(struct link link, uint32_t largest) {
    struct area area =
        registered_area(largest < side.max_size ? largest : side.max_size, ALL_ACCESS);
    sweep(&link, &area, largest);
    close_link(&link);
    release(&area);
}

static void sweep_datagrams(struct link options) {
    uint32_t ours = 128u << side.port.active_mtu, theirs;
    exchange(&ours, &theirs, sizeof ours);
    options.type = IBV_QPT_UD;
    sweep_link(connect_link(options), ours < theirs ? ours : theirs);
}

void check_rc(void) { sweep_link(connect_rc(), 16 * MIB); }
void check_rc_srq(void) {
    sweep_link(connect_link((struct link){IBV_QPT_RC, .has_srq = true}), MIB);
}
void check_rc_extended(void) {
    sweep_link(connect_link((struct link){IBV_QPT_RC, .is_extended = true}), MIB);
}
void check_uc(void) { sweep_link(connect_link((struct link){IBV_QPT_UC}), MIB); }
void check_ud(void) { sweep_datagrams((struct link){}); }
void check_ud_srq(void) { sweep_datagrams((struct link){.has_srq = true}); }
void check_ud_extended(void) { sweep_datagrams((struct link){.is_extended = true}); }
void check_xrc(void) { sweep_link(connect_xrc(), MIB); }
