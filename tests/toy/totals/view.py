from tamis.core.view import View


def view(result):
    return View("Total", f"{result['sum']:,.0f} in all", {"sum": f"{result['sum']:,.0f}"})
