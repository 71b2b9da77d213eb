/* Uses verbs as real programs do: with threads, forks, signals and event loops, and wrongly. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                       \
	do {                                                                                   \
		if (!(condition)) {                                                            \
			fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, \
				errno);                                                        \
			_exit(1);                                                              \
		}                                                                              \
	} while (0)

enum { DEPTH = 64, HALF = 4096, PATIENCE_MS = 30000, QKEY = 7 };
enum { RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

/* An RC queue pair connected to itself. It sends from the buffer's first half into its second. */
struct loop {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
};

/* One of two processes whose queue pairs are connected to each other. */
struct side {
	struct loop loop;
	bool is_child;
	pid_t child;
	int line;
	/* The second half of the peer's buffer. */
	char *target;
	uint32_t rkey;
};

struct ibv_context *open_device(void);
struct ibv_qp *make_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq);
void connect_to(struct ibv_qp *qp, uint32_t peer, uint8_t retries);
void connect_to_itself(struct ibv_qp *qp);
struct loop open_unconnected(struct ibv_context *context);
struct loop open_loop(struct ibv_context *context);
void close_loop(struct loop *loop);
int post(struct loop *loop, enum ibv_wr_opcode opcode, void *to, uint32_t rkey);
struct ibv_wc next_completion(struct ibv_cq *cq);
void post_receive(struct loop *loop, struct ibv_qp *qp);
void echo(struct loop *loop, char byte);
bool is_readable(int fd, int milliseconds);
void reap(pid_t child);
void in_child(void (*run)(void));
struct ibv_ah *make_ah(struct ibv_pd *pd);
struct ibv_qp *make_datagram_qp(struct loop *loop);
void send_datagram(struct loop *loop, struct ibv_qp *qp, struct ibv_ah *ah, uint32_t peer);
void hold_cm_device(void);
void use_up_descriptors(void);
void wait_for_event_without_descriptors(void);

struct side connect_two_processes(uint8_t retries);
uint64_t swap(struct side *side, uint64_t value);
void write_across(struct side *side, char byte);
void end_side(struct side *side);

void all_to_all(void), busy_neighbor(void);
void threads_apart(void), keys_across_threads(void), queue_across_threads(void), one_process_apart(void);
void overrun_across_threads(void), destroy_under_event_thread(void);
void threads(void), forks(void), shell_commands(void), daemonising(void);
void signals(void), cancellation(void), descriptors(void), unmapping(void);
void misuse(void), closing(void), batches(void), timestamps(void), tables(void);
void async_events(void), stalls(void), last_thread(void), exit_in_handler(void);
void fork_handler(void), closed_descriptors(void), destroyed_channel(void), late_lookup(void);
void dead_device(void), surplus_acknowledgement(void), many_refusals(void);
void connect_by_cm(void), edges(void), fork_after_cm(void), daemon_after_allocating(void);
void bare_forks(void), early_fork_handler(void), verbs_in_handlers(void), giving_up_root(void);
void no_descriptor_left(void), seccomp_filter(void), fresh_memory(void), hand_off(void);
void own_race(void), own_use_after_free(void), own_leak(void), fibers(void);
