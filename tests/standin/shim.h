/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The lab forces this header into each source file of rxe and siw. It hands their devices
 * to the stand-in, and has them take the addresses in work requests for bus addresses.
 * With no personality chosen, they work as they always do.
 */
#ifndef _STANDIN_SHIM_H
#define _STANDIN_SHIM_H

#include <linux/net.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

int standin_register_device(struct ib_device *ib, const char *name);
void *standin_dma_to_ptr(u64 addr);
bool standin_is_active(void);
extern struct ib_device standin_device_without_dma;

#define ib_register_device(ib, name, dma)	standin_register_device(ib, name)
#define ib_virt_dma_to_ptr(addr)		standin_dma_to_ptr(addr)
#define ib_virt_dma_to_page(addr)		virt_to_page(standin_dma_to_ptr(addr))

/* A device that has taken an adapter's driver id must still be found by its provider. */
#define ib_device_get_by_netdev(ndev, driver)	ib_device_get_by_netdev(ndev, RDMA_DRIVER_UNKNOWN)

/* The RDMA core refuses to bounce the MRs of verbs programs, such as the scripted test peer. */
#define ib_umem_get_va(ib, ...)	ib_umem_get_va(&standin_device_without_dma, __VA_ARGS__)

/* An adapter is done with a buffer at its completion, so siw must not lend the pages to TCP. */
#define sendpage_ok(page)			(!standin_is_active() && sendpage_ok(page))

#endif
