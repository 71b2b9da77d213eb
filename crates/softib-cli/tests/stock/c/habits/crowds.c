/* Many processes, whose rings are too many to be whole, and a neighbor that never gives up its core. */
#include "habits.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { PROCESSES = 16, MESSAGE = 300001, ROUNDS = 3, MOST_SHARED_KIB = 3500 };

struct meeting {
	pthread_barrier_t barrier;
	uint32_t numbers[PROCESSES][PROCESSES];
};

static char byte_of(int from, int to, int round, size_t index)
{
	return from * 31 + to * 7 + round + index % 251;
}

static long shared_kibibytes(void)
{
	char text[4096] = "", *found;
	int fd = open("/proc/self/smaps_rollup", O_RDONLY);
	CHECK(read(fd, text, sizeof text - 1) > 0 && (found = strstr(text, "Pss_Shmem:")));
	close(fd);
	return atol(found + strlen("Pss_Shmem:"));
}

static void exchange(struct meeting *meeting, int self)
{
	struct loop loop = open_unconnected(open_device());
	char(*buffers)[2][MESSAGE] = malloc(PROCESSES * sizeof *buffers);
	struct ibv_mr *mr = ibv_reg_mr(loop.pd, buffers, PROCESSES * sizeof *buffers, RIGHTS);
	struct ibv_qp *qps[PROCESSES];
	for (int peer = 0; peer < PROCESSES; peer++)
		meeting->numbers[self][peer] = (qps[peer] = make_qp(loop.pd, loop.cq, NULL))->qp_num;
	pthread_barrier_wait(&meeting->barrier);
	for (int peer = 0; peer < PROCESSES; peer++)
		connect_to(qps[peer], meeting->numbers[peer][self], 7);
	pthread_barrier_wait(&meeting->barrier);
	for (int round = 0; round < ROUNDS; round++) {
		for (int peer = 0; peer < PROCESSES; peer++) {
			for (size_t index = 0; index < MESSAGE; index++)
				buffers[peer][0][index] = byte_of(self, peer, round, index);
			struct ibv_sge out = {(uintptr_t)buffers[peer][0], MESSAGE, mr->lkey};
			struct ibv_sge in = {(uintptr_t)buffers[peer][1], MESSAGE, mr->lkey};
			struct ibv_send_wr *bad, send = {.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND};
			struct ibv_recv_wr *bad_receive, receive = {.sg_list = &in, .num_sge = 1};
			CHECK(!ibv_post_recv(qps[peer], &receive, &bad_receive) && !ibv_post_send(qps[peer], &send, &bad));
		}
		for (int count = 0; count < 2 * PROCESSES; count++)
			CHECK(next_completion(loop.cq).status == IBV_WC_SUCCESS);
		for (int peer = 0; peer < PROCESSES; peer++)
			for (size_t index = 0; index < MESSAGE; index++)
				CHECK(buffers[peer][1][index] == byte_of(peer, self, round, index));
		pthread_barrier_wait(&meeting->barrier);
	}
	CHECK(shared_kibibytes() < MOST_SHARED_KIB);
	pthread_barrier_wait(&meeting->barrier);
}

void all_to_all(void)
{
	struct meeting *meeting = mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t between_processes;
	pthread_barrierattr_init(&between_processes);
	pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	CHECK(pthread_barrier_init(&meeting->barrier, &between_processes, PROCESSES) == 0);
	for (int self = 0; self < PROCESSES; self++)
		if (fork() == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			exchange(meeting, self);
			_exit(0);
		}
	for (int status; wait(&status) > 0;)
		CHECK(status == 0);
}

/* The pollers sleep here, and each message must still reach them. */
void busy_neighbor(void)
{
	cpu_set_t one = {0};
	CPU_SET(sched_getcpu(), &one);
	CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
	pid_t neighbor = fork();
	if (neighbor == 0)
		for (prctl(PR_SET_PDEATHSIG, SIGKILL);;)
			;
	struct side side = connect_two_processes(7);
	struct loop *loop = &side.loop;
	post_receive(loop, loop->qp);
	for (int trip = 1; trip <= 2000; trip++) {
		struct ibv_wc wc = {0};
		if (!side.is_child) {
			*(int *)loop->buffer = trip;
			CHECK(post(loop, IBV_WR_SEND, NULL, 0) == 0);
		}
		while (wc.opcode != IBV_WC_RECV)
			CHECK(ibv_poll_cq(loop->cq, 1, &wc) >= 0 && wc.status == IBV_WC_SUCCESS);
		CHECK(*(int *)(loop->buffer + HALF) == trip);
		post_receive(loop, loop->qp);
		if (side.is_child) {
			*(int *)loop->buffer = trip;
			CHECK(post(loop, IBV_WR_SEND, NULL, 0) == 0);
		}
	}
	swap(&side, 0);
	end_side(&side);
	CHECK(kill(neighbor, SIGKILL) == 0 && waitpid(neighbor, NULL, 0) == neighbor);
}
