/* The sysfs helpers of libibverbs, which programs also use on files that are none of ours. */
#include "client/verbs/abi/exports.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char sysfs_path[PATH_MAX] = "/sys";

static void read_sysfs_override(void)
{
	const char *path = secure_getenv("SYSFS_PATH");
	size_t length;

	if (!path)
		return;
	length = strlen(path);
	while (length > 0 && path[length - 1] == '/')
		length--;
	snprintf(sysfs_path, sizeof(sysfs_path), "%.*s", (int)length, path);
}

const char *ibv_get_sysfs_path(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_sysfs_override);
	return sysfs_path;
}

static int fail(int error)
{
	errno = error;
	return -1;
}

/* Returns the length of the text, which is terminated and has lost its last newline; or -1. */
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	char path[PATH_MAX];
	ssize_t length;
	int fd, error;

	/* A device with no sysfs directory has an empty path, which must not be taken for "/". */
	if (!*dir)
		return fail(ENOENT);
	if (snprintf(path, sizeof(path), "%s/%s", dir, file) >= (int)sizeof(path))
		return fail(ENAMETOOLONG);

	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	length = read(fd, buf, size);
	error = errno;
	close(fd);
	if (length < 0)
		return fail(error);

	if (length > 0 && buf[length - 1] == '\n')
		length--;
	if ((size_t)length == size)
		return fail(EOVERFLOW);
	buf[length] = '\0';
	return (int)length;
}
