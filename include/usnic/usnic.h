/*
 * libusnic: the client library of usnicd. Link with `pkg-config --libs libusnic`.
 *
 * Calls return 0 or a negative errno, and leave their outputs alone when they fail.
 */
#ifndef USNIC_USNIC_H
#define USNIC_USNIC_H

#ifdef __cplusplus
extern "C" {
#endif

/* An open device. It lasts until it is closed or the process ends, and a child cannot use it. */
struct usnic_context;

/* Opens the device of that name; with NULL, the first one that the program can see. */
int usnic_open(const char *device_name, struct usnic_context **ret_context);

/* Accepts NULL. */
void usnic_close(struct usnic_context *context);

const char *usnic_device_name(const struct usnic_context *context);

/* A sentence that names the cause of this thread's latest failed call. */
const char *usnic_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
