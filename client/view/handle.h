/*
 * Kernel objects that stand for places in the view. An open file or directory is a sealed memfd,
 * and a working directory is a real one that has been removed. Each carries its place in its name,
 * so dup(), fork() and exec() need no help, and nothing outlives its last user.
 */
#ifndef CLIENT_VIEW_HANDLE_H
#define CLIENT_VIEW_HANDLE_H

#include "client/view/place.h"

/* A descriptor, or a negative errno. */
int handle_open(const struct place *place, bool close_on_exec);
int handle_enter(const struct place *directory);

/* False if the process has never had a directory of the view as a descriptor, or as AT_FDCWD. */
bool handle_may_be_ours(int dir_fd);

/* Whether handle_open() gave us fd for a file. Any other costs a system call once at most. */
bool handle_is_file(int fd);
/* Gives such a file the present value. */
int handle_refresh(int fd);

/* Whether a file with this status is worth a call of handle_identify(). */
bool handle_is_marked(mode_t mode, nlink_t links);

/* These leave errno alone. Whether fd, or AT_FDCWD, is ours; if so, sets path and type. */
bool handle_identify(int fd, struct place *ret_place);
/* The absolute path of any directory, ours or not. */
bool handle_locate(int dir_fd, char ret_path[static PLACE_PATH_SIZE]);

#endif
