#include <infiniband/verbs.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	struct ibv_port_attr port;
	return !context || ibv_query_port(context, 1, &port) || port.state != IBV_PORT_ACTIVE;
}
