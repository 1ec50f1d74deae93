"""Works out from a kernel's real launches what its `KernelSpec` leaves out."""
