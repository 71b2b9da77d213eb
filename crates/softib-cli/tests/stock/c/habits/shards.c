/* Queue pairs of different threads, which softib serves apart, and the objects that they still share. */
#include "habits.h"

#include <dirent.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { WORKERS = 3, ECHOES = 3000 };

/* The first thread's. The others use its domain and region. */
static struct loop first;
static atomic_int working;

static void *open_beside(void *place)
{
	struct loop *loop = place;
	*loop = first;
	CHECK((loop->cq = ibv_create_cq(first.context, 2 * DEPTH, NULL, first.channel, 0)));
	connect_to_itself(loop->qp = make_qp(first.pd, loop->cq, NULL));
	return NULL;
}

static void on_new_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, run, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static int adapters(void)
{
	int count = 0;
	DIR *threads = opendir("/proc/self/task");
	for (struct dirent *thread; (thread = readdir(threads));) {
		char path[300], name[16] = "";
		snprintf(path, sizeof path, "/proc/self/task/%s/comm", thread->d_name);
		int fd = open(path, O_RDONLY);
		count += read(fd, name, sizeof name - 1) > 0 && strcmp(name, "softib\n") == 0;
		close(fd);
	}
	closedir(threads);
	return count;
}

static struct loop open_two(void)
{
	struct loop second;
	first = open_loop(open_device());
	on_new_thread(open_beside, &second);
	echo(&second, 1);
	/* A thread takes its name only once it runs. */
	int expected = sysconf(_SC_NPROCESSORS_ONLN) > 1 ? 2 : 1;
	for (int tries = 0; tries < 10000 && adapters() < expected; tries++)
		usleep(1000);
	CHECK(adapters() == expected);
	return second;
}

static enum ibv_wc_status write_by(struct loop *loop, void *to, uint32_t rkey)
{
	CHECK(post(loop, IBV_WR_RDMA_WRITE, to, rkey) == 0);
	return next_completion(loop->cq).status;
}

static void *echo_often(void *buffer)
{
	struct loop loop;
	open_beside(&loop);
	loop.buffer = buffer;
	for (int count = 0; count < ECHOES; count++)
		echo(&loop, count);
	CHECK(ibv_destroy_qp(loop.qp) == 0 && ibv_destroy_cq(loop.cq) == 0);
	working--;
	return NULL;
}

/* Regions and windows come and go under the traffic. */
void threads_apart(void)
{
	static char buffers[WORKERS][2 * HALF];
	first = open_loop(open_device());
	CHECK((first.mr = ibv_reg_mr(first.pd, buffers, sizeof buffers, RIGHTS)));
	pthread_t workers[WORKERS];
	working = WORKERS;
	for (int index = 0; index < WORKERS; index++)
		CHECK(pthread_create(&workers[index], NULL, echo_often, buffers[index]) == 0);
	for (int round = 0; working; round++) {
		void *pages = mmap(NULL, HALF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		struct ibv_mr *mr = ibv_reg_mr(first.pd, pages, HALF, RIGHTS);
		struct ibv_mw *mw = round % 8 == 7 ? ibv_alloc_mw(first.pd, IBV_MW_TYPE_1) : NULL;
		CHECK(mr && munmap(pages, HALF) == 0 && ibv_dereg_mr(mr) == 0);
		usleep(200);
		CHECK(!mw || ibv_dealloc_mw(mw) == 0);
	}
	for (int index = 0; index < WORKERS; index++)
		pthread_join(workers[index], NULL);
}

void keys_across_threads(void)
{
	static char target[HALF];
	struct loop second = open_two();
	struct ibv_mr *mr = ibv_reg_mr(first.pd, target, HALF, RIGHTS | IBV_ACCESS_MW_BIND);
	CHECK(write_by(&second, target, mr->rkey) == IBV_WC_SUCCESS && target[HALF - 1] == 1);

	struct ibv_mw *mw = ibv_alloc_mw(first.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = {.bind_info = {mr, (uintptr_t)target, HALF, IBV_ACCESS_REMOTE_WRITE}};
	CHECK(ibv_bind_mw(second.qp, mw, &bind) == 0 && next_completion(second.cq).status == IBV_WC_SUCCESS);
	memset(first.buffer, 2, HALF);
	CHECK(write_by(&first, target, mw->rkey) == IBV_WC_SUCCESS && target[0] == 2);
	CHECK(ibv_dereg_mr(mr) == EBUSY && ibv_dealloc_mw(mw) == 0);

	uint32_t rkey = mr->rkey;
	memset(first.buffer, 3, HALF);
	CHECK(ibv_dereg_mr(mr) == 0 && write_by(&second, target, rkey) != IBV_WC_SUCCESS && target[0] == 2);
	struct ibv_send_wr *bad, invalidate = {.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = rkey};
	CHECK(ibv_post_send(first.qp, &invalidate, &bad) == 0 && next_completion(first.cq).status != IBV_WC_SUCCESS);
	CHECK(ibv_destroy_qp(first.qp) == 0 && ibv_dereg_mr(first.mr) == 0 && ibv_dealloc_pd(first.pd) == EBUSY);
	CHECK(ibv_close_device(first.context) == 0);
}

/* One completion queue gets users that are served apart. */
void queue_across_threads(void)
{
	struct loop second = open_two();
	struct ibv_cq *woken, *cq = second.cq;
	void *unused;
	CHECK(ibv_req_notify_cq(cq, 0) == 0);
	struct ibv_qp *datagrams = make_datagram_qp(&second);
	struct ibv_ah *ah = make_ah(first.pd);
	for (int round = 0; round < 2; round++) {
		CHECK(round == 0 || (ibv_resize_cq(cq, 4 * DEPTH) == 0 && ibv_req_notify_cq(cq, 0) == 0));
		struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND, .wr.ud = {ah, datagrams->qp_num, QKEY}};
		CHECK(ibv_post_send(datagrams, &wr, &bad) == 0);
		CHECK(ibv_get_cq_event(first.channel, &woken, &unused) == 0 && woken == cq);
		ibv_ack_cq_events(cq, 1);
		CHECK(post(&second, IBV_WR_RDMA_WRITE, first.buffer + HALF, first.mr->rkey) == 0);
		CHECK((next_completion(cq).qp_num ^ next_completion(cq).qp_num) == (datagrams->qp_num ^ second.qp->qp_num));
		CHECK(!is_readable(first.channel->fd, 0));
	}
	CHECK(ibv_destroy_cq(cq) == EBUSY && ibv_destroy_qp(datagrams) == 0 && ibv_destroy_cq(cq) == EBUSY);
	echo(&second, 3);
	CHECK(ibv_destroy_qp(second.qp) == 0 && ibv_destroy_cq(cq) == 0);
}

static void flush_receives(struct ibv_qp *qp, int count)
{
	struct ibv_recv_wr *bad, wr = {0};
	CHECK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
	while (count--)
		CHECK(ibv_post_recv(qp, &wr, &bad) == 0);
}

/* Such a queue holds its size once, and not once for each. */
void overrun_across_threads(void)
{
	struct loop second = open_two();
	flush_receives(second.qp, 3);
	struct ibv_qp *datagrams = make_datagram_qp(&second), *purged = make_datagram_qp(&second);
	flush_receives(purged, 5);
	CHECK(ibv_resize_cq(second.cq, 7) == EINVAL && ibv_resize_cq(second.cq, 8) == 0 && ibv_destroy_qp(purged) == 0);
	for (int count = 0; count < 3; count++)
		CHECK(next_completion(second.cq).status == IBV_WC_WR_FLUSH_ERR);
	flush_receives(second.qp, 4);
	flush_receives(datagrams, 4);
	CHECK(!is_readable(first.context->async_fd, 0));
	flush_receives(datagrams, 1);
	struct ibv_async_event event;
	CHECK(is_readable(first.context->async_fd, PATIENCE_MS) && ibv_get_async_event(first.context, &event) == 0);
	CHECK(event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == second.cq);
	ibv_ack_async_event(&event);
	flush_receives(second.qp, 1);
	CHECK(!is_readable(first.context->async_fd, 0));
}

static void *make_far_qp(void *loop)
{
	struct loop *own = loop;
	CHECK(ibv_destroy_qp(own->qp) == 0 && ibv_destroy_cq(own->cq) == 0);
	CHECK((own->cq = ibv_create_cq(own->context, 2 * DEPTH, NULL, NULL, 0)));
	own->qp = make_qp(own->pd, own->cq, NULL);
	return NULL;
}

/* To others it is one process, which can be stopped, and hears once of its port. */
void one_process_apart(void)
{
	struct side side = connect_two_processes(7);
	on_new_thread(make_far_qp, &side.loop);
	connect_to(side.loop.qp, swap(&side, side.loop.qp->qp_num), 7);
	swap(&side, 0);
	if (!side.is_child) {
		CHECK(system("test $(softib status --json | python3 -c \"import json, sys; node = json.load(sys.stdin)['nodes'][0];"
			     "print(len(node['processes']), len(node['activity']), sep='')\") = 22") == 0);
		CHECK(kill(side.child, SIGSTOP) == 0 && waitpid(side.child, NULL, WUNTRACED) == side.child);
		memset(side.loop.buffer, 4, HALF);
		CHECK(write_by(&side.loop, side.target, side.rkey) == IBV_WC_SUCCESS);
		CHECK(kill(side.child, SIGCONT) == 0 && system("softib fault 'down softib0'") == 0);
		struct ibv_async_event event;
		CHECK(ibv_get_async_event(side.loop.context, &event) == 0 && event.event_type == IBV_EVENT_PORT_ERR);
		ibv_ack_async_event(&event);
		CHECK(!is_readable(side.loop.context->async_fd, 200));
	}
	swap(&side, 0);
	CHECK(!side.is_child || side.loop.buffer[HALF] == 4);
	end_side(&side);
}
