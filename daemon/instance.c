#include "daemon/instance.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <usnic/netlink.h>

#include "common/util.h"

enum {
	ATTEMPTS_MAX = 100
};

/* -ESTALE if a daemon that was leaving removed the file or the directory meanwhile. */
static int take_lock(struct instance *instance, struct refusal *refusal)
{
	const char *path = instance->lock_path;
	struct stat locked, named;
	int error = runtime_dir_prepare(&instance->dir, refusal);
	int fd;

	if (error)
		return error;
	fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd < 0)
		return refuse(refusal, errno == ENOENT ? -ESTALE : -errno, "cannot open %s: %m",
			      path);
	if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno == EWOULDBLOCK)
			error = refuse(refusal, -EALREADY, "another daemon is running in %s",
				       instance->dir.path);
		else
			error = refuse(refusal, -errno, "cannot lock %s: %m", path);
	} else if (fstat(fd, &locked) < 0 || stat(path, &named) < 0 ||
		   locked.st_dev != named.st_dev || locked.st_ino != named.st_ino) {
		error = refuse(refusal, -ESTALE, "%s keeps being removed", path);
	}
	if (error)
		close(fd);
	else
		instance->lock_fd = fd;
	return error;
}

int instance_claim(struct instance *instance, struct refusal *refusal)
{
	const char *dir = instance->dir.path;
	int error = runtime_dir_get(RUNTIME_CHOSEN, &instance->dir, refusal);

	if (error == -ENOENT)
		error = runtime_dir_get(geteuid() == 0 ? RUNTIME_SYSTEM : RUNTIME_USER,
					&instance->dir, refusal);
	if (error)
		return error;
	snprintf(instance->lock_path, sizeof(instance->lock_path), "%s/lock", dir);
	snprintf(instance->record_path, sizeof(instance->record_path), "%s/record", dir);
	snprintf(instance->socket_path, sizeof(instance->socket_path), "%s/" USNIC_CONTROL_SOCKET,
		 dir);
	error = -ESTALE;
	for (int attempts = 0; error == -ESTALE && attempts < ATTEMPTS_MAX; attempts++)
		error = take_lock(instance, refusal);
	return error;
}

void instance_release(struct instance *instance, bool remove_dir)
{
	(void)unlink(instance->socket_path);
	(void)unlink(instance->record_path);
	/* Last: from here on, the names may be a new daemon's. Its files make the rmdir fail. */
	(void)unlink(instance->lock_path);
	if (remove_dir)
		(void)rmdir(instance->dir.path);
	close_fd(&instance->lock_fd);
}
