// Checks every byte that verbs move between two processes, and the bytes around them.
// Both processes run the same code and meet over a stream socket. main.c has the usage.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIB (1u << 20)
#define MUST(condition)                                                                            \
    ((condition) ? (void)0 : fail("%s:%d: %s (%m)", __FILE__, __LINE__, #condition))
#define SUCCEED(call) MUST((errno = (call)) == 0)
#define MUST_EQUAL(found, wanted) must_equal(#found, found, wanted)

enum { SKIPPED = 77, GUARD = 0xa5, MAX_PIECES = 7, MAX_INLINE = 200, DEPTH = 64, GRH_SIZE = 40 };
enum {
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                 IBV_ACCESS_REMOTE_ATOMIC,
};

// side.c: this process, its device and its line to the other process.

struct side {
    bool is_requester;
    int socket;
    const char *device_name;
    int gid_index; // or -1, for the first that suits
    uint32_t max_size;
    bool spares_soft_roce; // leaves out four checks that it fails; each says how
    struct ibv_context *context;
    struct ibv_device_attr_ex device;
    struct ibv_port_attr port;
    union ibv_gid gid;
    struct ibv_pd *pd;
    char step[120]; // names the work in hand, for failures
};
extern struct side side;

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void must_equal(const char *name, uint64_t found, uint64_t wanted);
void open_device(void);
void exchange(const void *ours, void *theirs, size_t size);
void meet(void);
// Skips the case unless both devices offer `feature`.
void require(bool is_offered, const char *feature);

// area.c: registered memory, and the patterns in it.

struct remote {
    uint64_t address;
    uint32_t rkey;
};

struct area {
    uint8_t *bytes; // for device memory, a copy
    size_t size;
    uint64_t address; // what work requests call bytes[0]
    struct ibv_mr *mr;
    struct ibv_dm *dm;
    struct remote peer;
};

// Where a message lies in an area: unaligned pieces with gaps between them.
struct layout {
    int count;
    struct {
        uint32_t offset, length;
    } pieces[MAX_PIECES];
    uint32_t end; // of the guard bytes after the last piece
};

struct area map_area(uint32_t largest_message);
struct area registered_area(uint32_t largest_message, int access);
// Takes `mr` as the area's registration, and learns the peer's address and key.
void publish(struct area *area, struct ibv_mr *mr, uint64_t address);
void release(struct area *area);
uint32_t scramble(uint32_t value);
struct layout lay_out(uint32_t start, uint32_t size, int count, uint32_t seed);
void list_pieces(const struct area *area, const struct layout *layout, struct ibv_sge *list);
// The first `size` bytes of the pieces hold the pattern of `seed`. All others are guard bytes.
void fill(struct area *area, uint32_t start, const struct layout *layout, uint32_t size,
          uint32_t seed);
void verify(struct area *area, uint32_t start, const struct layout *layout, uint32_t size,
            uint32_t seed);

// link.c: a queue pair and its peer.

struct link {
    enum ibv_qp_type type;
    bool has_srq, is_extended;
    uint64_t more_operations; // IBV_QP_EX_WITH_*, beyond those that move messages
    struct ibv_cq *cq;
    struct ibv_cq_ex *cq_ex;
    struct ibv_qp *qp;
    struct ibv_srq *srq;
    struct ibv_xrcd *xrcd;
    struct ibv_ah *ah;
    uint32_t peer_qpn, peer_srqn;
};

// Completes a link whose first four fields are set.
struct link connect_link(struct link options);
struct link connect_rc(void);
struct link connect_xrc(void);
// A queue pair that is its own peer.
struct link connect_loopback(void);
void close_link(struct link *link);
void post_send(struct link *link, struct ibv_send_wr *request);
void post_receive(struct link *link, struct ibv_sge *list, int count, uint64_t id);
struct ibv_wc await_completion(struct link *link);
struct ibv_wc await_success(struct link *link, enum ibv_wc_opcode opcode);

// transfer.c: one checked message.

struct message {
    enum ibv_wr_opcode opcode;
    uint32_t size;
    int pieces;
    bool is_inline;
    uint32_t invalidate_rkey;
};

void transfer(struct link *link, struct area *area, struct message message);
// Transfers every size up to `largest` by every opcode of the link's transport.
void sweep(struct link *link, struct area *area, uint32_t largest);

// The cases, listed in main.c.

void check_rc(void), check_rc_srq(void), check_rc_extended(void), check_uc(void), check_ud(void),
    check_ud_srq(void), check_ud_extended(void), check_xrc(void);
void check_pipeline(void), check_fence(void), check_bulk(void);
void check_atomics(void), check_xrc_atomics(void), check_contended_atomics(void),
    check_atomic_write(void);
void check_iova(void), check_zero_based(void), check_reregistration(void), check_shared_file(void),
    check_device_memory(void), check_odp(void), check_implicit_odp(void), check_parent_domain(void),
    check_window_1(void), check_window_2(void);
void check_remote_protection(void), check_local_protection(void), check_short_receive(void);
// Makes a request that the responder must refuse, checks that nothing changed, and closes the link.
void expect_refusal(struct link link, struct area *area, enum ibv_wr_opcode opcode,
                    struct remote target, uint32_t size);
