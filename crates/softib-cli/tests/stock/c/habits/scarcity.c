/* Programs that have no descriptor or no system call to spare. */
#include "habits.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { PARENT = 1, CHILD = 2 };
static int exhausted;

static void exhaust(struct side *side)
{
	if (exhausted & (side->is_child ? CHILD : PARENT))
		use_up_descriptors();
	swap(side, 0);
}

/* With no retry to spend, not one packet may be lost. */
static void write_without_descriptors(void)
{
	struct side side = connect_two_processes(0);
	exhaust(&side);
	for (int round = 0; round < 3; round++)
		write_across(&side, 'a' + round);
	end_side(&side);
}

static void send_datagrams_without_descriptors(void)
{
	enum { DATAGRAMS = 8 };
	struct side side = connect_two_processes(0);
	struct ibv_qp *qp = make_datagram_qp(&side.loop);
	struct ibv_ah *ah = make_ah(side.loop.pd);
	for (int count = 0; count < DATAGRAMS; count++)
		post_receive(&side.loop, qp);
	uint32_t peer = swap(&side, qp->qp_num);
	exhaust(&side);
	for (int count = 0; count < DATAGRAMS && !side.is_child; count++)
		send_datagram(&side.loop, qp, ah, peer);
	for (int count = 0; count < DATAGRAMS; count++)
		CHECK(next_completion(side.loop.cq).status == IBV_WC_SUCCESS);
	CHECK(ibv_destroy_ah(ah) == 0 && ibv_destroy_qp(qp) == 0);
	end_side(&side);
}

static void make_objects_without_descriptors(void)
{
	struct loop loop = open_unconnected(open_device());
	use_up_descriptors();
	CHECK((loop.buffer = calloc(2, HALF)) && (loop.pd = ibv_alloc_pd(loop.context)));
	CHECK((loop.mr = ibv_reg_mr(loop.pd, loop.buffer, 2 * HALF, RIGHTS)));
	CHECK((loop.cq = ibv_create_cq(loop.context, DEPTH, NULL, loop.channel, 0)));
	connect_to_itself(loop.qp = make_qp(loop.pd, loop.cq, NULL));
	echo(&loop, 'n');
}

void no_descriptor_left(void)
{
	in_child(make_objects_without_descriptors);
	in_child(wait_for_event_without_descriptors);
	for (exhausted = PARENT; exhausted <= (PARENT | CHILD); exhausted++) {
		in_child(write_without_descriptors);
		in_child(send_datagrams_without_descriptors);
	}
}

static struct sock_filter no_optional_calls[] = {
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_getattr, 2, 0),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setattr, 1, 0),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};
static struct sock_fprog filter = {sizeof no_optional_calls / sizeof *no_optional_calls, no_optional_calls};

static void *echo_once(void *loop)
{
	echo(loop, 't');
	return NULL;
}

/* Does what needs a barrier in all threads: passes a busy queue to another thread, and unmaps a region. */
static void need_barriers(struct loop *loop)
{
	pthread_t other;
	for (int round = 0; round < 1000; round++)
		echo(loop, round);
	CHECK(pthread_create(&other, NULL, echo_once, loop) == 0 && pthread_join(other, NULL) == 0);
	void *pages = mmap(NULL, HALF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(ibv_reg_mr(loop->pd, pages, HALF, RIGHTS) && munmap(pages, HALF) == 0);
}

static void confine_first(void)
{
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
	struct loop loop = open_loop(open_device());
	need_barriers(&loop);
}

static void confine_later(void)
{
	struct loop loop = open_loop(open_device());
	need_barriers(&loop);
	CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
	need_barriers(&loop);
}

void seccomp_filter(void)
{
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	in_child(confine_first);
	in_child(confine_later);
}
