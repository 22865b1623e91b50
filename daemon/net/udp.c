#include "daemon/net/udp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include "common/util.h"

enum {
	BUFFER_SIZE = 4 << 20
};

static const struct socket_option common_options[] = {
	{ IPPROTO_IPV6, IPV6_V6ONLY, 0 },
	/* RoCEv2 relies on its ICRC, so peers send no UDP checksum, even over IPv6. */
	{ IPPROTO_UDP, UDP_NO_CHECK6_RX, 1 },
	/* Members on this host get their copies without the wire. */
	{ IPPROTO_IP, IP_MULTICAST_LOOP, 0 },
	{ IPPROTO_IPV6, IPV6_MULTICAST_LOOP, 0 },
};

void socket_enlarge_buffers(int socket)
{
	const int size = BUFFER_SIZE;

	if (setsockopt(socket, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) < 0)
		(void)setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
	if (setsockopt(socket, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof(size)) < 0)
		(void)setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
}

static int set_options(int socket, const struct socket_option *options, size_t count,
		       struct refusal *refusal)
{
	for (const struct socket_option *option = options; count--; option++)
		if (setsockopt(socket, option->level, option->name, &option->value,
			       sizeof(option->value)) < 0)
			return refuse(refusal, -errno,
				      "cannot set option %d at level %d of a UDP socket: %m",
				      option->name, option->level);
	return 0;
}

int udp_open(const struct socket_option *options, size_t option_count, uint16_t port,
	     int *ret_socket, struct refusal *refusal)
{
	const struct sockaddr_in6 address = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int error;

	if (fd < 0)
		return refuse(refusal, -errno, "cannot make a UDP socket for IPv4 and IPv6: %m");
	socket_enlarge_buffers(fd);
	error = set_options(fd, common_options, ARRAY_SIZE(common_options), refusal);
	if (!error)
		error = set_options(fd, options, option_count, refusal);
	if (!error && bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
		error = refuse(refusal, -errno, "cannot bind a UDP socket: %m");
	if (error) {
		close(fd);
		return error;
	}
	*ret_socket = fd;
	return 0;
}
