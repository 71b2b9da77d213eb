/* A peer that is stopped again and again, as under a debugger, costs a sender no retry. */
#include "habits.h"

#include <sys/socket.h>

enum { STALLS = 4, SENDS_BETWEEN = 3, THREE_TIMEOUTS_US = 200000 };

static struct loop meet(int socket)
{
	struct loop loop = open_loop(open_device());
	uint32_t peer;
	CHECK(ibv_modify_qp(loop.qp, &(struct ibv_qp_attr){IBV_QPS_RESET}, IBV_QP_STATE) == 0);
	CHECK(write(socket, &loop.qp->qp_num, 4) == 4 && read(socket, &peer, 4) == 4);
	connect_to(loop.qp, peer, 0);
	struct ibv_sge sge = {(uintptr_t)loop.buffer, HALF, loop.mr->lkey};
	struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
	for (int count = 0; count < DEPTH; count++)
		CHECK(ibv_post_recv(loop.qp, &wr, &bad) == 0);
	CHECK(write(socket, &peer, 4) == 4 && read(socket, &peer, 4) == 4);
	return loop;
}

void stalls(void)
{
	int sockets[2], status;
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
	pid_t peer = fork();
	close(sockets[peer != 0]);
	struct loop loop = meet(sockets[peer == 0]);
	if (peer == 0)
		_exit(read(sockets[1], &status, 1));
	for (int round = 0; round < STALLS * SENDS_BETWEEN; round++) {
		bool is_stall = round % SENDS_BETWEEN == 1;
		CHECK(!is_stall || (kill(peer, SIGSTOP) == 0 && waitpid(peer, &status, WUNTRACED) == peer));
		CHECK(post(&loop, IBV_WR_SEND, NULL, 0) == 0);
		CHECK(!is_stall || (usleep(THREE_TIMEOUTS_US) == 0 && kill(peer, SIGCONT) == 0));
		CHECK(next_completion(loop.cq).status == IBV_WC_SUCCESS);
	}
	close(sockets[0]);
	reap(peer);
}
