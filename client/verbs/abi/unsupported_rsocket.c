/* The rsocket calls of librdmacm. Like the socket calls that they mirror, they fail with -1 and
 * errno. */
#include "client/verbs/abi/unsupported.h"

int raccept(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	unsupported(__func__);
	return -1;
}

int rbind(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	unsupported(__func__);
	return -1;
}

int rclose(int socket)
{
	unsupported(__func__);
	return -1;
}

int rconnect(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	unsupported(__func__);
	return -1;
}

int repoll_create(int flags)
{
	unsupported(__func__);
	return -1;
}

int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
	unsupported(__func__);
	return -1;
}

int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
	unsupported(__func__);
	return -1;
}

int rfcntl(int socket, int cmd, ...)
{
	unsupported(__func__);
	return -1;
}

int rgetpeername(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	unsupported(__func__);
	return -1;
}

int rgetsockname(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	unsupported(__func__);
	return -1;
}

int rgetsockopt(int socket, int level, int optname, void *optval, socklen_t *optlen)
{
	unsupported(__func__);
	return -1;
}

off_t riomap(int socket, void *buf, size_t len, int prot, int flags, off_t offset)
{
	unsupported(__func__);
	return -1;
}

int riounmap(int socket, void *buf, size_t len)
{
	unsupported(__func__);
	return -1;
}

size_t riowrite(int socket, const void *buf, size_t count, off_t offset, int flags)
{
	unsupported(__func__);
	return (size_t)-1;
}

int rlisten(int socket, int backlog)
{
	unsupported(__func__);
	return -1;
}

ssize_t rread(int socket, void *buf, size_t count)
{
	unsupported(__func__);
	return -1;
}

ssize_t rreadv(int socket, const struct iovec *iov, int iovcnt)
{
	unsupported(__func__);
	return -1;
}

ssize_t rrecv(int socket, void *buf, size_t len, int flags)
{
	unsupported(__func__);
	return -1;
}

ssize_t rrecvfrom(int socket, void *buf, size_t len, int flags, struct sockaddr *src_addr,
		  socklen_t *addrlen)
{
	unsupported(__func__);
	return -1;
}

ssize_t rrecvmsg(int socket, struct msghdr *msg, int flags)
{
	unsupported(__func__);
	return -1;
}

ssize_t rsend(int socket, const void *buf, size_t len, int flags)
{
	unsupported(__func__);
	return -1;
}

ssize_t rsendmsg(int socket, const struct msghdr *msg, int flags)
{
	unsupported(__func__);
	return -1;
}

ssize_t rsendto(int socket, const void *buf, size_t len, int flags,
		const struct sockaddr *dest_addr, socklen_t addrlen)
{
	unsupported(__func__);
	return -1;
}

int rsetsockopt(int socket, int level, int optname, const void *optval, socklen_t optlen)
{
	unsupported(__func__);
	return -1;
}

int rshutdown(int socket, int how)
{
	unsupported(__func__);
	return -1;
}

int rsocket(int domain, int type, int protocol)
{
	unsupported(__func__);
	return -1;
}

ssize_t rwrite(int socket, const void *buf, size_t count)
{
	unsupported(__func__);
	return -1;
}

ssize_t rwritev(int socket, const struct iovec *iov, int iovcnt)
{
	unsupported(__func__);
	return -1;
}

/* These two take ordinary descriptors as well, and there are no others. */

int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	return poll(fds, nfds, timeout);
}

int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds, struct timeval *timeout)
{
	return select(nfds, readfds, writefds, exceptfds, timeout);
}
