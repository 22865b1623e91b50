import pytest
from support.guest import Guest
from support.stock import run_stock
from support.hosts import Network
import time
@pytest.mark.timeout(150)
def test_g(network,paths):
    g=Guest(network,paths.build_dir/"guest")
    print(g.run("eval","uname -r; for a in '' '-b 198.51.100.200' '-b 2001:db8::200' '-b ::' '-b 2001:db8::200 -p 10001' '-p 10001' '-b 198.51.100.200 -p 10002' '-C 20 -S 1001'; do echo == $a; timeout 2 udaddy $a; echo $?; done; dmesg | tail; time rdma res show cm_id; time sleep 0").stdout)
