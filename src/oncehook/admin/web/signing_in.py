"""From a sign-in link or the token to a cookie."""

import re

from fastapi import APIRouter
from fastapi.responses import Response

from oncehook.admin.access import Pass, honours, is_token, issue
from oncehook.admin.web.guard import cookie_name
from oncehook.admin.web.rendering import InView

router = APIRouter()
_OWN_PAGE = re.compile(r"/(?:[a-z][\w/.-]*)?(?:\?[!-~]*)?", re.ASCII)


@router.get("/sign-in")
async def sign_in_form(view: InView, next: str = "/") -> Response:
    return await view.render("sign-in", next=next, refused=False)


@router.post("/sign-in")
async def sign_in(view: InView) -> Response:
    form, token, now = await view.form(), view.request.app.state.token, view.gateway.clock()
    offered, wanted = form.get("token", ""), form.get("next", "/")
    if not is_token(token, offered) and not honours(token, Pass.LINK, offered.strip().rpartition("#")[2], now):
        return await view.render("sign-in", 401, next=wanted, refused=True)
    response = view.redirect(wanted if _OWN_PAGE.fullmatch(wanted) else "/")
    response.set_cookie(
        cookie_name(view.gateway),
        issue(token, Pass.SESSION, now),
        max_age=Pass.SESSION.value // 1000,
        path=view.root or "/",
        secure=view.request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="lax",  # a link in an alert must open signed in
    )
    return response


@router.post("/sign-out")
async def sign_out(view: InView) -> Response:
    response = view.redirect("/sign-in")
    response.delete_cookie(cookie_name(view.gateway), path=view.root or "/")
    return response
