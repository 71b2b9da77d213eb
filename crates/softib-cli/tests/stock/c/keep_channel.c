/* Linked into the tests' rping, leaves its event channel for exit to close.
 *
 * Debian 12's rping destroys the channel under a thread that may be about to use it, and then fails with EBADF, on
 * hardware too (rdma-core pull request 1622).
 */
#include <rdma/rdma_cma.h>

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    (void)channel;
}
