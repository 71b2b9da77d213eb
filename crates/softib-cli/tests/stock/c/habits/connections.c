/* Connections that one process makes to itself through librdmacm. */
#include "habits.h"

#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>
#include <sys/epoll.h>

static struct sockaddr_in loopback(in_port_t port)
{
	return (struct sockaddr_in){AF_INET, port, {htonl(INADDR_LOOPBACK)}};
}

/* Returns the ID of the next event, which must be of this type. */
static struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	CHECK(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
	struct rdma_cm_id *id = event->id;
	CHECK(rdma_ack_cm_event(event) == 0);
	return id;
}

static struct rdma_cm_id *start_resolving(struct rdma_event_channel *channel, in_port_t port)
{
	struct sockaddr_in to = loopback(port);
	struct rdma_cm_id *id;
	CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, PATIENCE_MS) == 0);
	return id;
}

/* The queue pair is in the domain that librdmacm keeps for the device. */
static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	CHECK(rdma_create_qp(id, NULL, &init) == 0);
}

static void send_word(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	char sent[] = "word", received[sizeof sent] = "";
	struct ibv_mr *source = rdma_reg_msgs(from, sent, sizeof sent);
	struct ibv_mr *target = rdma_reg_msgs(to, received, sizeof received);
	struct ibv_wc wc;
	CHECK(source && target && rdma_post_recv(to, NULL, received, sizeof received, target) == 0);
	CHECK(rdma_post_send(from, NULL, sent, sizeof sent, source, IBV_SEND_SIGNALED) == 0);
	CHECK(rdma_get_recv_comp(to, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	CHECK(rdma_get_send_comp(from, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	CHECK(strcmp(sent, received) == 0 && !rdma_dereg_mr(source) && !rdma_dereg_mr(target));
}

/* Listens, connects, sends a message and clears up. */
void connect_by_cm(void)
{
	struct rdma_event_channel *server = rdma_create_event_channel();
	struct rdma_event_channel *client = rdma_create_event_channel();
	struct sockaddr_in any = {AF_INET};
	struct rdma_conn_param parameters = {.retry_count = 7, .rnr_retry_count = 7};
	struct rdma_cm_id *listener;
	CHECK(server && client && rdma_create_id(server, &listener, NULL, RDMA_PS_TCP) == 0);
	CHECK(rdma_bind_addr(listener, (struct sockaddr *)&any) == 0 && rdma_listen(listener, 1) == 0);

	struct rdma_cm_id *active = start_resolving(client, rdma_get_src_port(listener));
	CHECK(rdma_resolve_route(expect(client, RDMA_CM_EVENT_ADDR_RESOLVED), PATIENCE_MS) == 0);
	give_qp(expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED));
	CHECK(rdma_connect(active, &parameters) == 0);
	struct rdma_cm_id *passive = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(passive);
	CHECK(rdma_accept(passive, &parameters) == 0);
	expect(client, RDMA_CM_EVENT_ESTABLISHED);
	expect(server, RDMA_CM_EVENT_ESTABLISHED);

	send_word(active, passive);
	rdma_destroy_qp(active);
	rdma_destroy_qp(passive);
	CHECK(!rdma_destroy_id(active) && !rdma_destroy_id(passive) && !rdma_destroy_id(listener));
	rdma_destroy_event_channel(client);
	rdma_destroy_event_channel(server);
}

/* Keeps librdmacm's own context and domain alive. */
void hold_cm_device(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	CHECK(channel);
	start_resolving(channel, htons(1));
	give_qp(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED));
}

static void *resolve_later(void *channel)
{
	usleep(20000);
	return start_resolving(channel, htons(1));
}

void wait_for_event_without_descriptors(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	pthread_t resolver;
	CHECK(channel && rdma_get_devices(NULL));
	use_up_descriptors();
	CHECK(pthread_create(&resolver, NULL, resolve_later, channel) == 0);
	struct rdma_cm_id *id = expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(pthread_join(resolver, NULL) == 0 && rdma_destroy_id(id) == 0);
}

/* Each event is an edge, although none of the earlier ones has been read. */
void edges(void)
{
	enum { EVENTS = 40 };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct epoll_event event = {EPOLLIN | EPOLLET};
	int poller = epoll_create1(0);
	CHECK(channel && epoll_ctl(poller, EPOLL_CTL_ADD, channel->fd, &event) == 0);
	for (int count = 0; count < EVENTS; count++) {
		start_resolving(channel, htons(1));
		CHECK(epoll_wait(poller, &event, 1, PATIENCE_MS) == 1);
	}
	for (int count = 0; count < EVENTS; count++) {
		CHECK(is_readable(channel->fd, PATIENCE_MS));
		CHECK(rdma_destroy_id(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED)) == 0);
	}
	CHECK(!is_readable(channel->fd, 0));
}

static pthread_barrier_t step;

/* Returns the event that it saw, unless that has gone by the time that it asks. */
static void *take_events_slowly(void *shared)
{
	struct rdma_event_channel *channel = shared;
	struct rdma_cm_event *event;
	CHECK(rdma_get_cm_event(channel, &event) == 0 && rdma_ack_cm_event(event) == 0);
	pthread_barrier_wait(&step);
	CHECK(is_readable(channel->fd, PATIENCE_MS) && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
	pthread_barrier_wait(&step);
	usleep(3000);
	return rdma_get_cm_event(channel, &event) == 0 && rdma_ack_cm_event(event) == 0 ? channel : NULL;
}

/* As rping ends: one thread has seen an event with poll, and another destroys its ID. */
void destroy_under_event_thread(void)
{
	void *kept = NULL;
	CHECK(pthread_barrier_init(&step, NULL, 2) == 0);
	/* On a busy machine the thread may be later than the grace. */
	for (int tries = 0; tries < 5 && !kept; tries++) {
		pthread_t thread;
		struct rdma_event_channel *channel = rdma_create_event_channel();
		struct rdma_cm_id *id = start_resolving(channel, 7);
		CHECK(pthread_create(&thread, NULL, take_events_slowly, channel) == 0);
		pthread_barrier_wait(&step);
		CHECK(rdma_resolve_route(id, PATIENCE_MS) == 0);
		pthread_barrier_wait(&step);
		CHECK(rdma_destroy_id(id) == 0 && pthread_join(thread, &kept) == 0);
		id = start_resolving(channel, 7);
		CHECK(is_readable(channel->fd, PATIENCE_MS) && rdma_destroy_id(id) == 0 && !is_readable(channel->fd, 0));
		rdma_destroy_event_channel(channel);
	}
	CHECK(kept);
}
