#include "bytecheck.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

struct side side = {.gid_index = -1, .max_size = 16 * MIB};

void fail(const char *format, ...) {
    char text[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "%s: %s [%s]\n", side.is_requester ? "requester" : "responder", text,
            side.step);
    exit(1);
}

void must_equal(const char *name, uint64_t found, uint64_t wanted) {
    if (found != wanted) fail("%s is %#" PRIx64 ", not %#" PRIx64, name, found, wanted);
}

// On RoCE, the first IPv4 address: a link-local one may not reach its own port.
static int suitable_gid(void) {
    static const uint8_t ipv4_prefix[12] = {[10] = 0xff, 0xff};
    union ibv_gid gid;
    for (int index = 0; index < side.port.gid_tbl_len; index++)
        if (!ibv_query_gid(side.context, 1, index, &gid) && !memcmp(gid.raw, ipv4_prefix, 12))
            return index;
    return 0;
}

void open_device(void) {
    struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
    MUST(list);
    while (*device && side.device_name && strcmp(ibv_get_device_name(*device), side.device_name))
        device++;
    if (!*device) fail("no such RDMA device");
    MUST(side.context = ibv_open_device(*device));
    ibv_free_device_list(list);
    SUCCEED(ibv_query_device_ex(side.context, NULL, &side.device));
    SUCCEED(ibv_query_port(side.context, 1, &side.port));
    if (side.gid_index < 0) side.gid_index = suitable_gid();
    MUST(!ibv_query_gid(side.context, 1, side.gid_index, &side.gid));
    MUST(side.pd = ibv_alloc_pd(side.context));
}

void exchange(const void *ours, void *theirs, size_t size) {
    if (send(side.socket, ours, size, MSG_NOSIGNAL) != (ssize_t)size ||
        recv(side.socket, theirs, size, MSG_WAITALL) != (ssize_t)size)
        fail("the other process has gone");
}

void meet(void) {
    char token = 0;
    exchange(&token, &token, 1);
}

void require(bool is_offered, const char *feature) {
    bool peer_offers;
    exchange(&is_offered, &peer_offers, sizeof is_offered);
    if (is_offered && peer_offers) return;
    if (!is_offered && side.is_requester) printf("the device does not offer %s\n", feature);
    exit(SKIPPED);
}
