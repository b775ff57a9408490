#include "transport/transport.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

void vbuf_link_listen(const struct vbuf_link_host *host, int fd)
{
    if (fd < 0)
        return;
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    if (host->sleep_fd >= 0)
        epoll_ctl(host->sleep_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

void vbuf_link_wake(const struct vbuf_link_host *host)
{
    if (host->wake_fd >= 0)
        eventfd_write(host->wake_fd, 1);
}

void vbuf_link_ignore(const struct vbuf_link_host *host, int fd)
{
    epoll_ctl(host->sleep_fd, EPOLL_CTL_DEL, fd, NULL);
}
