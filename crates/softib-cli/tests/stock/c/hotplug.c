/* Unplugs the first of its node's two devices, at 127.0.1.1, while it is in use, and plugs it in again. */
#include <infiniband/umad.h>
#include <unistd.h>

#include "rdma_cm_kit.h"

static struct sockaddr_in address(const char *text, int port)
{
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(text)}};
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
    CHECK(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1}}));
    return id;
}

static struct rdma_cm_id *connect_to(struct sockaddr_in *where, struct rdma_cm_id **accepted)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    resolve(id, where);
    CHECK(!rdma_connect(with_qp(id), NULL));
    *accepted = with_qp(expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST));
    CHECK(!rdma_accept(*accepted, NULL));
    expect(channel, RDMA_CM_EVENT_ESTABLISHED);
    expect(channel, RDMA_CM_EVENT_ESTABLISHED);
    return id;
}

static int count_devices(void)
{
    int count;
    ibv_free_device_list(ibv_get_device_list(&count));
    return count;
}

int main(void)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(list[0]), *other = ibv_open_device(list[1]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_comp_channel *completions = ibv_create_comp_channel(context);
    struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, completions, 0);
    int umad = umad_open_port("softib0", 1), agent = umad_register(umad, 0x04, 1, 0, NULL);
    CHECK(other && pd && cq && agent >= 0 && (channel = rdma_create_event_channel()));
    struct sockaddr_in own = address("127.0.1.1", 7000), any = address("0.0.0.0", 7001);
    struct rdma_cm_id *bound = listen_on(RDMA_PS_TCP, &own), *wildcard = listen_on(RDMA_PS_TCP, &any);
    struct rdma_cm_id *accepted, *client = connect_to(&own, &accepted);

    CHECK(!system("softib fault 'remove a/softib0'"));
    CHECK(count_devices() == 1 && access("/sys/class/infiniband/softib0", F_OK) == -1);
    CHECK(access("/dev/infiniband/uverbs0", F_OK) == -1 && !access("/dev/infiniband/uverbs1", F_OK));
    CHECK(!ibv_open_device(list[0]) && ibv_alloc_pd(other));

    struct ibv_async_event event;
    struct ibv_port_attr port;
    void *ignored;
    CHECK(!ibv_get_async_event(context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
    ibv_ack_async_event(&event);
    FAILS(ibv_get_async_event(context, &event), EIO);
    FAILS(ibv_get_cq_event(completions, &(struct ibv_cq *){0}, &ignored), EIO);
    CHECK(!ibv_alloc_pd(context) && errno == EIO && !ibv_reg_mr(pd, &port, 1, 0) && errno == EIO);
    CHECK(ibv_query_port(context, 1, &port) == EIO);
    CHECK(ibv_destroy_cq(cq) == (getenv("RDMAV_ALLOW_DISASSOC_DESTROY") ? 0 : EIO));

    for (int i = 0; i < 3; i++)
        CHECK(expect(channel, RDMA_CM_EVENT_DEVICE_REMOVAL) != wildcard);
    CHECK(!is_readable(channel));
    FAILS(rdma_listen(bound, 1), ENXIO);
    FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), (void *)&own), EADDRNOTAVAIL);
    rdma_destroy_qp(client);
    CHECK(!rdma_destroy_id(client) && !rdma_destroy_id(accepted));

    static char datagram[1024];
    for (int i = 0; i < 2; i++) {
        CHECK(poll(&(struct pollfd){.fd = umad, .events = POLLIN}, 1, 0) == 1);
        FAILS(read(umad, datagram, sizeof datagram), EIO);
    }
    CHECK(umad_send(umad, agent, datagram, 256, 0, 0) < 0 && errno == EIO);
    CHECK(umad_register(umad, 0x03, 2, 0, NULL) < 0 && errno == EPIPE && umad_open_port("softib0", 1) < 0);

    CHECK(!system("softib fault 'add a/softib0'"));
    CHECK(count_devices() == 2 && !ibv_alloc_pd(context) && errno == EIO && !ibv_close_device(context));
    struct ibv_device **later = ibv_get_device_list(NULL);
    CHECK(later[1] == list[1] && ibv_get_device_index(later[0]) != ibv_get_device_index(list[0]));
    CHECK((context = ibv_open_device(later[0])) && ibv_alloc_pd(context));
    CHECK(!ibv_query_port(context, 1, &port) && port.state == IBV_PORT_ACTIVE);
    /* The listener that lost its device holds no port, and the wildcard one serves the new device. */
    listen_on(RDMA_PS_TCP, &own);
    own.sin_port = any.sin_port;
    connect_to(&own, &accepted);
    CHECK(!rdma_destroy_id(bound));
    puts("plugged in again");
}
