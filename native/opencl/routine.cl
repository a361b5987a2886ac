// Calls one function of kernels/routines.cl.

INLINE void routine(const Step* s) {
  if (get_global_id(0) < s->items) ROUTINE(s, get_global_id(0));
}
