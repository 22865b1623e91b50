#include "proto/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <usnic/netlink.h>

static int user_path(char *path, size_t size)
{
	const char *base = secure_getenv("XDG_RUNTIME_DIR");
	struct stat status;

	/* su and setpriv leave the previous user's value behind. */
	if (base && base[0] == '/' && stat(base, &status) == 0 && status.st_uid == geteuid())
		return snprintf(path, size, "%s/usnic", base);
	return snprintf(path, size, "/tmp/usnic-%u", geteuid());
}

int runtime_dir_get(enum runtime_kind kind, struct runtime_dir *ret_dir, struct refusal *refusal)
{
	const char *chosen = secure_getenv(RUNTIME_DIR_VARIABLE);
	struct runtime_dir dir = { .kind = kind };
	int length;

	if (kind == RUNTIME_USER)
		length = user_path(dir.path, sizeof(dir.path));
	else if (kind == RUNTIME_SYSTEM)
		length = snprintf(dir.path, sizeof(dir.path), RUNTIME_DIR_SYSTEM);
	else if (chosen && chosen[0])
		length = snprintf(dir.path, sizeof(dir.path), "%s", chosen);
	else
		return refuse(refusal, -ENOENT, RUNTIME_DIR_VARIABLE " is not set");
	if ((size_t)length >= sizeof(dir.path))
		return refuse(refusal, -ENAMETOOLONG, "the runtime directory's path is too long");
	*ret_dir = dir;
	return 0;
}

int runtime_dir_prepare(const struct runtime_dir *dir, struct refusal *refusal)
{
	struct stat status;

	if (mkdir(dir->path, dir->kind == RUNTIME_USER ? 0700 : 0755) < 0 && errno != EEXIST)
		return refuse(refusal, -errno, "cannot make %s: %m", dir->path);
	if (dir->kind != RUNTIME_USER)
		return 0;
	/* Anyone could have made it first, in /tmp. */
	if (lstat(dir->path, &status) < 0 || !S_ISDIR(status.st_mode) ||
	    status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
		return refuse(refusal, -EPERM, "%s is not a directory that only you can write to",
			      dir->path);
	return 0;
}

int runtime_socket_address(const struct runtime_dir *dir, struct sockaddr_un *ret_address,
			   int *ret_fd, struct refusal *refusal)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t room = sizeof(address.sun_path);
	int fd = -1;

	if ((size_t)snprintf(address.sun_path, room, "%s/" USNIC_CONTROL_SOCKET, dir->path) >=
	    room) {
		fd = open(dir->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
		if (fd < 0)
			return refuse(refusal, -errno, "cannot open %s: %m", dir->path);
		(void)snprintf(address.sun_path, room, "/proc/self/fd/%d/" USNIC_CONTROL_SOCKET,
			       fd);
	}
	*ret_address = address;
	*ret_fd = fd;
	return 0;
}
