// Restores what torch's headers have dropped, for sources that were written before that.
#pragma once
#if defined(__cplusplus) && __has_include(<ATen/core/DeprecatedTypeProperties.h>)
#include <ATen/core/DeprecatedTypeProperties.h>

namespace detail {
// For AT_DISPATCH_*(tensor.type(), ...). As a template, it yields to torch's own overload where that is still there.
template <typename = void>
at::ScalarType scalar_type(const at::DeprecatedTypeProperties& type) {
  return type.scalarType();
}
}  // namespace detail

#define AT_CHECK TORCH_CHECK
#endif
