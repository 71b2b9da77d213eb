// Connections that rdma_cm cannot make. The server is at 127.0.1.1.
#include "failures.h"

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

enum { PORT = 7001 };

static struct sockaddr_in server_at(int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {inet_addr("127.0.1.1")}};
}

static struct rdma_cm_event next_cm_event(struct rdma_event_channel *channel) {
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(channel, &event) == 0);
    struct rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    return copy;
}

static struct rdma_cm_id *new_id(void) {
    struct rdma_cm_id *id;
    MUST(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP) == 0);
    return id;
}

static void add_qp(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    MUST(rdma_create_qp(id, NULL, &init) == 0);
}

static struct rdma_event_channel *start_listening(void) {
    struct rdma_cm_id *id = new_id();
    struct sockaddr_in address = server_at(PORT);
    MUST(rdma_bind_addr(id, (struct sockaddr *)&address) == 0 && rdma_listen(id, 8) == 0);
    return id->channel;
}

static struct rdma_event_channel *start_connecting(int port) {
    struct rdma_cm_id *id = new_id();
    struct sockaddr_in address = server_at(port);
    MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 2000) == 0);
    MUST(next_cm_event(id->channel).event == RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(id, 2000) == 0);
    MUST(next_cm_event(id->channel).event == RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_qp(id);
    MUST(rdma_connect(id, NULL) == 0);
    return id->channel;
}

static void expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type, int status) {
    struct rdma_cm_event event = next_cm_event(channel);
    printf("%s, status %d\n", rdma_event_str(event.event), event.status);
    MUST(event.event == type && event.status == status);
}

static void accept_one(struct rdma_event_channel *listener) {
    struct rdma_cm_event request = next_cm_event(listener);
    MUST(request.event == RDMA_CM_EVENT_CONNECT_REQUEST);
    add_qp(request.id);
    MUST(rdma_accept(request.id, NULL) == 0);
}

CASE(nobody_listens) {
    start_listening();
    expect(start_connecting(PORT + 1), RDMA_CM_EVENT_REJECTED, 8);
}

// Serves connect_and_stay, and then reconnect_after_power_loss.
CASE(serve) {
    struct rdma_event_channel *listener = start_listening();
    puts("listening");
    accept_one(listener);
    expect(listener, RDMA_CM_EVENT_ESTABLISHED, 0);
    expect(listener, RDMA_CM_EVENT_DISCONNECTED, 0);
    accept_one(listener);
    expect(listener, RDMA_CM_EVENT_ESTABLISHED, 0);
}

CASE(connect_and_stay) {
    expect(start_connecting(PORT), RDMA_CM_EVENT_ESTABLISHED, 0);
    pause();
}

CASE(reconnect_after_power_loss) {
    expect(start_connecting(PORT), RDMA_CM_EVENT_REJECTED, 10);
    expect(start_connecting(PORT), RDMA_CM_EVENT_ESTABLISHED, 0);
}

CASE(lose_three_requests) {
    struct rdma_event_channel *listener = start_listening(), *client = start_connecting(PORT);
    accept_one(listener);
    expect(client, RDMA_CM_EVENT_ESTABLISHED, 0);
    expect(listener, RDMA_CM_EVENT_ESTABLISHED, 0);
    MUST(poll(&(struct pollfd){listener->fd, POLLIN}, 1, 0) == 0);
}

CASE(lose_every_request) {
    start_listening();
    expect(start_connecting(PORT), RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
}
