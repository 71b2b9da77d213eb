/* rdma_cm_many ADDRESS PORT: a channel that has made many connections acts as a new one does. */
#include "rdma_cm_kit.h"

enum { MANY = 150 };
static struct sockaddr_in address;
static struct rdma_event_channel *servers;
static struct rdma_conn_param parameters = {.qp_num = 0x1000};

static struct rdma_conn_param *with_data(int length)
{
    static char data[255];
    parameters.qp_num++;
    parameters.private_data = data;
    parameters.private_data_len = length;
    return &parameters;
}

static struct rdma_cm_id *connect_one(struct rdma_cm_id **server)
{
    struct rdma_cm_id *client = new_id(RDMA_PS_TCP);
    resolve(client, &address);
    FAILS(rdma_connect(client, with_data(57)), EINVAL);
    CHECK(!rdma_connect(client, with_data(56)));
    *server = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(!rdma_accept(*server, with_data(196)));
    CHECK(expect(channel, RDMA_CM_EVENT_CONNECT_RESPONSE) == client && !rdma_establish(client));
    CHECK(expect(servers, RDMA_CM_EVENT_ESTABLISHED) == *server);
    return client;
}

static void every_id_gets_its_own_events_and_is_destroyed_without_a_trace(void)
{
    static struct rdma_cm_id *clients[MANY], *accepted[MANY];
    for (int i = 0; i < MANY; i++)
        clients[i] = connect_one(&accepted[i]);
    for (int i = 0; i < MANY; i++)
        CHECK(!rdma_disconnect(clients[i]));
    /* Every third is destroyed with its event unread. */
    for (int i = 0; i < MANY; i++) {
        CHECK(i % 3 == 2 || expect(servers, RDMA_CM_EVENT_DISCONNECTED) == accepted[i]);
        CHECK(!rdma_destroy_id(accepted[i]));
    }
    for (int i = 0; i < MANY; i++) {
        struct rdma_cm_event *event;
        CHECK(!rdma_get_cm_event(channel, &event) && event->event == RDMA_CM_EVENT_DISCONNECTED);
        struct rdma_cm_id *id = event->id;
        CHECK(id == clients[i] && !rdma_ack_cm_event(event) && !rdma_destroy_id(id));
    }
    CHECK(!is_readable(channel) && !is_readable(servers));
}

static void errors_still_come_at_once(void)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *other;
    struct sockaddr_in foreign = {.sin_family = AF_INET, .sin_addr = {inet_addr("192.0.2.1")}};
    FAILS(rdma_create_id(channel, &other, NULL, 0x7777), EINVAL);
    FAILS(rdma_resolve_addr(id, (void *)&foreign, (void *)&address, 2000), EADDRNOTAVAIL);
    resolve(id, &address);
    FAILS(rdma_resolve_addr(id, NULL, (void *)&address, 2000), EINVAL);
    CHECK(!rdma_connect(id, with_data(0)));
    FAILS(rdma_connect(id, with_data(0)), EINVAL);
    other = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
    FAILS(rdma_accept(other, with_data(197)), EINVAL);
    CHECK(expect(channel, RDMA_CM_EVENT_REJECTED) == id && !rdma_destroy_id(id) && !rdma_destroy_id(other));
}

static void a_port_is_free_once_its_id_is_destroyed(void)
{
    struct rdma_cm_id *server, *client = connect_one(&server), *heir = new_id(RDMA_PS_TCP);
    struct sockaddr_in used = *(struct sockaddr_in *)rdma_get_local_addr(client);
    CHECK(!rdma_disconnect(server) && expect(channel, RDMA_CM_EVENT_DISCONNECTED) == client);
    CHECK(!rdma_destroy_id(client) && !rdma_bind_addr(heir, (void *)&used));
    CHECK(!rdma_destroy_id(heir) && !rdma_destroy_id(server));
}

int main(int count, char **arguments)
{
    CHECK(count == 3 && inet_pton(AF_INET, arguments[1], &address.sin_addr) == 1);
    address.sin_family = AF_INET;
    address.sin_port = htons(atoi(arguments[2]));
    struct rdma_cm_id *listener;
    CHECK((channel = rdma_create_event_channel()) && (servers = rdma_create_event_channel()));
    CHECK(!rdma_create_id(servers, &listener, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(listener, (void *)&address) && !rdma_listen(listener, 0));
    every_id_gets_its_own_events_and_is_destroyed_without_a_trace();
    errors_still_come_at_once();
    a_port_is_free_once_its_id_is_destroyed();
    puts("all cases passed");
    return 0;
}
