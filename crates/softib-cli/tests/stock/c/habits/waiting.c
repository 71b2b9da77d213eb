/* The three calls that wait, under signals, cancellation and event loops. */
#include "habits.h"

#include <arpa/inet.h>
#include <stdatomic.h>
#include <sys/epoll.h>

enum source { COMPLETIONS, ASYNC, CONNECTIONS, SOURCES };

static struct loop loop;
static struct ibv_srq *srq;
static struct ibv_qp *on_srq;
static struct rdma_event_channel *cm;
static struct rdma_cm_id *id;
static atomic_int handled;

static void set_up(void)
{
	loop = open_loop(open_device());
	CHECK((srq = ibv_create_srq(loop.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1}})));
	CHECK((cm = rdma_create_event_channel()));
}

static void tear_down(void)
{
	rdma_destroy_event_channel(cm);
	CHECK(ibv_destroy_srq(srq) == 0);
	close_loop(&loop);
}

static int descriptor(enum source source)
{
	return (int[]){loop.channel->fd, loop.context->async_fd, cm->fd}[source];
}

static void cause_event(enum source source)
{
	if (source == COMPLETIONS) {
		CHECK(ibv_req_notify_cq(loop.cq, 0) == 0);
		echo(&loop, 'e');
	} else if (source == ASYNC) {
		connect_to_itself(on_srq = make_qp(loop.pd, loop.cq, srq));
		struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
		CHECK(ibv_modify_qp(on_srq, &attr, IBV_QP_STATE) == 0);
	} else {
		struct sockaddr_in to = {AF_INET, htons(7), {htonl(INADDR_LOOPBACK)}};
		CHECK(rdma_create_id(cm, &id, NULL, RDMA_PS_TCP) == 0);
		CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 2000) == 0);
	}
}

static void remove_cause(enum source source)
{
	CHECK(source != ASYNC || ibv_destroy_qp(on_srq) == 0);
	CHECK(source != CONNECTIONS || rdma_destroy_id(id) == 0);
}

/* Takes and acknowledges one event. Returns 0 or the errno. */
static void *take_event(void *argument)
{
	enum source source = (uintptr_t)argument;
	struct ibv_cq *cq;
	void *cq_context;
	struct ibv_async_event async;
	struct rdma_cm_event *event;
	if (source == COMPLETIONS && ibv_get_cq_event(loop.channel, &cq, &cq_context) == 0) {
		CHECK(cq == loop.cq && cq_context == loop.buffer);
		ibv_ack_cq_events(cq, 1);
	} else if (source == ASYNC && ibv_get_async_event(loop.context, &async) == 0) {
		CHECK(async.event_type == IBV_EVENT_QP_LAST_WQE_REACHED);
		ibv_ack_async_event(&async);
	} else if (source == CONNECTIONS && rdma_get_cm_event(cm, &event) == 0) {
		CHECK(event->event == RDMA_CM_EVENT_ADDR_RESOLVED && rdma_ack_cm_event(event) == 0);
	} else {
		return (void *)(uintptr_t)errno;
	}
	return NULL;
}

static pthread_t start_waiter(uintptr_t source)
{
	pthread_t waiter;
	CHECK(pthread_create(&waiter, NULL, take_event, (void *)source) == 0);
	return waiter;
}

static void count_signal(int number)
{
	handled++;
}

void signals(void)
{
	set_up();
	for (enum source source = 0; source < SOURCES; source++) {
		void *result;
		struct sigaction action = {.sa_handler = count_signal};
		CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
		pthread_t waiter = start_waiter(source);
		while (pthread_tryjoin_np(waiter, &result) == EBUSY) {
			pthread_kill(waiter, SIGUSR1);
			usleep(1000);
		}
		CHECK(result == (void *)EINTR);

		action.sa_flags = SA_RESTART;
		CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
		waiter = start_waiter(source);
		for (handled = 0; handled < 20; usleep(1000))
			CHECK(pthread_tryjoin_np(waiter, &result) == EBUSY && !pthread_kill(waiter, SIGUSR1));
		cause_event(source);
		CHECK(pthread_join(waiter, &result) == 0 && result == NULL);
		remove_cause(source);
	}
	/* The library's own thread takes no signal: one that this thread blocks stays pending. */
	sigset_t blocked;
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR2);
	CHECK(pthread_sigmask(SIG_BLOCK, &blocked, NULL) == 0 && kill(getpid(), SIGUSR2) == 0);
	CHECK(sigwaitinfo(&blocked, NULL) == SIGUSR2);
	tear_down();
}

/* Cancels a waiter at every stage of its call, and then uses what it waited on. */
void cancellation(void)
{
	set_up();
	for (enum source source = 0; source < SOURCES; source++) {
		for (int microseconds = 0; microseconds < 5000; microseconds = 2 * microseconds + 1) {
			void *result;
			pthread_t waiter = start_waiter(source);
			usleep(microseconds);
			CHECK(pthread_cancel(waiter) == 0 && pthread_join(waiter, &result) == 0);
			CHECK(result == PTHREAD_CANCELED);
		}
		cause_event(source);
		CHECK(take_event((void *)source) == NULL);
		remove_cause(source);
	}
	tear_down();
}

void descriptors(void)
{
	set_up();
	for (enum source source = 0; source < SOURCES; source++) {
		int copy = dup(descriptor(source)), epoll = epoll_create1(0);
		struct epoll_event ready = {EPOLLIN};
		CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, copy, &ready) == 0);
		CHECK(fcntl(copy, F_SETFL, O_NONBLOCK) == 0);
		CHECK(take_event((void *)source) == (void *)EAGAIN);
		CHECK(epoll_wait(epoll, &ready, 1, 0) == 0);

		cause_event(source);
		CHECK(epoll_wait(epoll, &ready, 1, PATIENCE_MS) == 1 && ready.events == EPOLLIN);
		/* The copy is as good as the original, which it now replaces. */
		CHECK(close(descriptor(source)) == 0 && dup2(copy, descriptor(source)) >= 0);
		CHECK(take_event((void *)source) == NULL && !is_readable(copy, 0));
		remove_cause(source);

		if (source != COMPLETIONS) {
			/* Destroying an object takes back its events that nobody has read. */
			cause_event(source);
			CHECK(is_readable(copy, PATIENCE_MS));
			remove_cause(source);
			CHECK(!is_readable(copy, 0));
		}
		CHECK(close(copy) == 0 && close(epoll) == 0);
	}
	tear_down();
}

static void expect_async(enum ibv_event_type type, void *element)
{
	struct ibv_async_event event;
	CHECK(is_readable(loop.context->async_fd, PATIENCE_MS));
	CHECK(ibv_get_async_event(loop.context, &event) == 0);
	CHECK(event.event_type == type && event.element.qp == element);
	ibv_ack_async_event(&event);
}

void async_events(void)
{
	set_up();
	struct loop other = loop;
	struct ibv_sge sge = {(uintptr_t)loop.buffer + HALF, HALF, loop.mr->lkey};
	struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
	connect_to_itself(other.qp = make_qp(loop.pd, loop.cq, srq));
	CHECK(ibv_post_srq_recv(srq, &wr, &bad) == 0);
	CHECK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT) == 0);
	CHECK(post(&other, IBV_WR_SEND, NULL, 0) == 0);
	expect_async(IBV_EVENT_SRQ_LIMIT_REACHED, srq);

	struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
	CHECK(ibv_modify_qp(other.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
	expect_async(IBV_EVENT_SQ_DRAINED, other.qp);
	CHECK(ibv_destroy_qp(other.qp) == 0);

	CHECK(post(&loop, IBV_WR_RDMA_WRITE, loop.buffer, ~loop.mr->rkey) == 0);
	expect_async(IBV_EVENT_QP_ACCESS_ERR, loop.qp);

	CHECK((other.cq = ibv_create_cq(loop.context, 1, NULL, NULL, 0)));
	connect_to_itself(other.qp = make_qp(loop.pd, other.cq, NULL));
	for (int count = 0; count <= other.cq->cqe; count++)
		CHECK(post(&other, IBV_WR_RDMA_WRITE, loop.buffer + HALF, loop.mr->rkey) == 0);
	expect_async(IBV_EVENT_CQ_ERR, other.cq);
	CHECK(ibv_destroy_qp(other.qp) == 0 && ibv_destroy_cq(other.cq) == 0);
	tear_down();
}
