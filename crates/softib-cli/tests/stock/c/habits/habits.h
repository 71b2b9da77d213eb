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

enum { DEPTH = 64, HALF = 4096, PATIENCE_MS = 30000 };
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

struct ibv_context *open_device(void);
struct ibv_qp *make_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq);
void connect_to(struct ibv_qp *qp, uint32_t peer, uint8_t retries);
void connect_to_itself(struct ibv_qp *qp);
struct loop open_loop(struct ibv_context *context);
void close_loop(struct loop *loop);
int post(struct loop *loop, enum ibv_wr_opcode opcode, void *to, uint32_t rkey);
struct ibv_wc next_completion(struct ibv_cq *cq);
void echo(struct loop *loop, char byte);
bool is_readable(int fd, int milliseconds);
void reap(pid_t child);

void threads(void), forks(void), shell_commands(void), daemonising(void);
void signals(void), cancellation(void), descriptors(void), unmapping(void);
void misuse(void), closing(void), batches(void), timestamps(void), tables(void);
void async_events(void), stalls(void), last_thread(void), exit_in_handler(void);
void fork_handler(void), closed_descriptors(void), destroyed_channel(void), late_lookup(void);
void dead_device(void), surplus_acknowledgement(void), many_refusals(void);
