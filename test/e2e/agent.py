# The workload of most tests. It runs the Python that it is sent, keeps the
# variables, and answers with the value of the last expression.
import ast, ctypes, fcntl, mmap, os, signal, socket, sys, threading, time, zlib

libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_void_p


def background(step):
    def loop():
        while True:
            step()
    threading.Thread(target=loop, daemon=True).start()


def evaluate(source):
    body = ast.parse(source).body
    last = body.pop().value if isinstance(body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(ast.Module(body, []), "test", "exec"), globals())
    return eval(compile(ast.fix_missing_locations(ast.Expression(last)), "test", "eval"), globals())


def receive(caller):
    data = b""
    while not data.endswith(b"\0"):
        data += caller.recv(65536) or b"\0"
    return data[:-1].decode()


# A test may give the name "socket" to something else.
_both_ways = socket.SHUT_RDWR
_listener = socket.create_server(("", int(sys.argv[1])))
while True:
    with _listener.accept()[0] as _caller:
        try:
            try:
                _reply = "ok %s" % (evaluate(receive(_caller)),)
            except Exception as _error:
                _reply = "error %r" % _error
            _caller.sendall(_reply.encode())
            _caller.shutdown(_both_ways)
        except OSError:
            pass
