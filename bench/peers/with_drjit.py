"""The workloads in Dr.Jit, on its LLVM backend. Arrays are flat, and `freeze` keeps tracing out of the times."""

import drjit as dr
import numpy as np
from drjit.llvm.ad import Array2f, Array3f, Array3u, Float, Int, UInt


def flux(difference):
    return difference / (1 + difference * difference)


def diffusion(image, width, height, steps, rate):
    i = dr.arange(Int, width * height)
    x, y = i % width, i // width
    neighbours = (-1, x > 0), (1, x < width - 1), (-width, y > 0), (width, y < height - 1)
    for _ in range(steps):
        near = [(dr.gather(Float, image, i + by, mask), mask) for by, mask in neighbours]
        image = image + rate * sum(dr.select(mask, flux(value - image), 0) for value, mask in near)
        dr.eval(image)
    return image


def gelu(x, count):
    return 0.5 * x * (1 + dr.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def layer_norm(x, gamma, beta, cols, eps):
    rows = len(x) // cols
    centred = x - dr.repeat(dr.block_sum(x, cols) / cols, cols)
    inverse_std = dr.rsqrt(dr.block_sum(centred * centred, cols) / cols + eps)
    return centred * dr.repeat(inverse_std, cols) * dr.tile(gamma, rows) + dr.tile(beta, rows)


@dr.syntax
def nbody(position, mass, n, softening):
    total, i, j = dr.zeros(Array3f, n), dr.arange(UInt, n), dr.zeros(UInt, n)
    own = dr.gather(Array3f, position, i)
    while dr.hint(j < n, max_iterations=-1, exclude=[position, mass]):
        d = dr.gather(Array3f, position, j) - own
        inverse = dr.rsqrt(dr.squared_norm(d) + softening)
        total += dr.gather(Float, mass, j) * inverse * inverse * inverse * d
        j += 1
    return dr.ravel(total)


def trilinear(volume, size, p):
    cell = Array3u(p)
    t, corner = p - Array3f(cell), (cell.x * size + cell.y) * size + cell.z
    values = [dr.gather(Float, volume, corner + (x * size + y) * size + z) for x, y, z in np.ndindex(2, 2, 2)]
    for weight in (t.z, t.y, t.x):
        values = [dr.lerp(low, high, weight) for low, high in zip(values[::2], values[1::2], strict=True)]
    return values[0]


@dr.syntax
def ray_march(density, origin, stride, rays, size, max_steps):
    o, d = dr.unravel(Array3f, origin), dr.unravel(Array3f, stride)
    total, transmittance, step = dr.zeros(Float, rays), dr.ones(Float, rays), dr.zeros(Float, rays)

    def goes_on(p, step, transmittance):
        return (step < max_steps) & (transmittance > 0.01) & dr.all((p >= 0) & (p < size - 1))

    while dr.hint(goes_on(o + step * d, step, transmittance), max_iterations=max_steps, exclude=[density]):
        p = o + step * d
        alpha = 1 - dr.exp(-trilinear(density, size, p))
        total += transmittance * alpha * p.z
        transmittance *= 1 - alpha
        step += 1
    return total / size


@dr.syntax
def recurrence(gate, x, steps, channels, cotangent):
    """What a symbolic loop scatters has no derivative, so this one also sums the loss, and returns it."""
    y, at = dr.empty(Float, steps * channels), dr.arange(UInt, channels)
    state, loss = dr.zeros(Float, channels), dr.zeros(Float, channels)
    once = dr.ReduceMode.Permute
    while dr.hint(at < steps * channels, max_iterations=steps, exclude=[gate, x, cotangent, y]):
        state = dr.tanh(dr.gather(Float, gate, at, mode=once) * state + dr.gather(Float, x, at, mode=once))
        dr.scatter(y, dr.detach(state), at)
        loss += state * dr.gather(Float, cotangent, at)
        at += channels
    return y, loss


def scatter(position, value, points, side):
    p = dr.unravel(Array2f, position)
    x, y = UInt(p.x), UInt(p.y)
    tx, ty, image = p.x - Float(x), p.y - Float(y), dr.zeros(Float, side * side)
    for row, share in ((y, value * (1 - ty)), (y + 1, value * ty)):
        dr.scatter_add(image, share * (1 - tx), row * side + x)
        dr.scatter_add(image, share * tx, row * side + x + 1)
    return image


def softmax(x, rows, cols):
    exponentials = dr.exp(x - dr.repeat(dr.block_reduce(dr.ReduceOp.Max, dr.detach(x), cols), cols))
    return exponentials * dr.repeat(dr.rcp(dr.block_sum(exponentials, cols)), cols)


def with_loss(version):
    def run(cotangent, **args):
        result = version(**args)
        return result, result * cotangent

    return run


VERSIONS = {v.__name__: with_loss(v) for v in (diffusion, gelu, layer_norm, nbody, ray_march, scatter, softmax)}
VERSIONS["recurrence"] = recurrence


def calls(workload, scale, args, cotangent):
    args = {name: value for name, value in args.items() if name != workload.OUTPUT} | {"cotangent": cotangent}
    args = {name: Float(value.ravel()) if isinstance(value, np.ndarray) else value for name, value in args.items()}
    version = VERSIONS[workload.ENTRY]

    def forward_backward(args):
        leaves = {name: Float(args[name]) for name in workload.WRT}
        dr.enable_grad(leaves)
        result, loss = version(**args | leaves)
        dr.backward(loss)
        return [dr.detach(result), *map(dr.grad, leaves.values())]

    def frozen(function):
        replay = dr.freeze(function)

        def call():
            results = replay(args)
            dr.sync_thread()
            return results

        return call

    return frozen(forward_backward), frozen(lambda args: version(**args)[0])
