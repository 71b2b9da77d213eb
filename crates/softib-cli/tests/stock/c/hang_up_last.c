/* Preloaded into an rsockets server, makes it wait for its client to hang up first.
 *
 * The polling clients of rstream and riostream quit at POLLHUP even if data is still unread, so on any fabric they
 * race with the server's hang-up.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rsocket.h>

int rshutdown(int socket, int how)
{
    int (*next)(int, int) = dlsym(RTLD_NEXT, "rshutdown");
    struct pollfd until_hung_up = {.fd = socket};
    while (rpoll(&until_hung_up, 1, 0) == 0)
        ;
    return next(socket, how);
}
